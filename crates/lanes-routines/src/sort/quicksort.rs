//! Quicksort with a vectorised partition, and Batcher's bitonic network for stretches that fit in eight registers.
//!
//! A partition goes from one buffer to another and the next goes back, so that no store can reach a key that is still to
//! be read. Stretches that hold no wanted rank are dropped, as in quickselect.

use bytemuck::{Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};

use super::vectors::Vectors;
use super::{Key, Ranks};

/// The most vectors that the network sorts.
const REGISTERS: usize = 8;

#[derive(Clone, Copy)]
struct Stretch {
    first: usize,
    /// Whether its keys are in the buffer that they must end in.
    is_home: bool,
    /// After so many more partitions the pivots are taken to be bad.
    patience: u32,
}

struct Sorter<S> {
    simd: S,
    wanted: Ranks,
    len: usize,
}

pub fn sort<S: Vectors, T: Key>(simd: S, keys: &mut [T], scratch: &mut [T], wanted: Ranks) {
    let whole = Stretch { first: 0, is_home: true, patience: 2 * keys.len().max(1).ilog2() };
    Sorter { simd, wanted, len: keys.len() }.sort(keys, scratch, whole);
}

const fn lanes<S: Vectors, T>() -> usize {
    size_of::<S::Vector>() / size_of::<T>()
}

impl<S: Vectors> Sorter<S> {
    fn sort<T: Key>(&self, keys: &mut [T], other: &mut [T], stretch: Stretch) {
        let Stretch { first, is_home, patience } = stretch;
        let places = first..first + keys.len();
        if keys.is_empty() || self.wanted != Ranks::ALL && Ranks::of(places, self.len).0 & self.wanted.0 == 0 {
            return;
        }
        let vectors = keys.len().div_ceil(lanes::<S, T>());
        if vectors > REGISTERS && patience > 0 {
            return self.divide(keys, other, stretch);
        }
        // This stays out of the recursion, whose frames would else hold all the networks' vectors.
        self.simd.enable(
            #[inline(always)]
            || match vectors {
                ..=2 => self.by_network::<T, 2>(keys),
                3..=4 => self.by_network::<T, 4>(keys),
                5..=REGISTERS => self.by_network::<T, REGISTERS>(keys),
                _ => keys.sort_unstable(),
            },
        );
        if !is_home {
            other.copy_from_slice(keys);
        }
    }

    fn divide<T: Key>(&self, keys: &mut [T], other: &mut [T], Stretch { first, is_home, patience }: Stretch) {
        let (pivot, next) = (ninther(keys), Stretch { first, is_home: !is_home, patience: patience - 1 });
        let mut partition = |pivot| {
            self.simd.enable(
                #[inline(always)]
                || self.partition(keys, other, pivot),
            )
        };
        let mut below = partition(pivot);
        if below > 0 {
            self.sort(&mut other[..below], &mut keys[..below], next);
        } else {
            // The pivot is the least key. All that equal it are split off, and are in order.
            below = if pivot == T::max_value() { keys.len() } else { partition(pivot + T::one()) };
            keys[..below].fill(pivot);
        }
        self.sort(&mut other[below..], &mut keys[below..], Stretch { first: first + below, ..next });
    }

    /// Returns how many keys are below the pivot. Each vector is stored at both ends of the gap that is still to be filled.
    #[inline(always)]
    fn partition<T: Key>(&self, from: &[T], to: &mut [T], pivot: T) -> usize {
        let (lanes, pivot) = (lanes::<S, T>(), self.simd.splat(pivot));
        let (mut low, mut high, odd) = (0, from.len(), from.len() % lanes);
        macro_rules! take {
            ($keys:expr, $count:expr) => {
                let (vector, below) =
                    self.simd.partitioned::<T>(pod_read_unaligned(cast_slice($keys)), pivot, lanes - $count);
                cast_slice_mut(&mut to[low..low + lanes]).copy_from_slice(bytes_of(&vector));
                cast_slice_mut(&mut to[high - lanes..high]).copy_from_slice(bytes_of(&vector));
                (low, high) = (low + below, high + below - $count);
            };
        }
        // With these first, the gap is always whole vectors, so the two stores coincide or do not meet.
        if odd > 0 {
            take!(&from[from.len() - lanes..], odd);
        }
        for keys in from.chunks_exact(lanes) {
            take!(keys, lanes);
        }
        low
    }

    #[inline(always)]
    fn by_network<T: Key, const N: usize>(&self, keys: &mut [T]) {
        let mut padded = [S::Vector::zeroed(); N];
        padded.fill(self.simd.splat(T::max_value()));
        cast_slice_mut(&mut padded)[..keys.len()].copy_from_slice(keys);
        let mut vectors = padded;
        // The sizes are in 32-bit words. They are spelled out so that every permutation is a constant.
        macro_rules! merges {
            ($($size:literal: $($distance:literal)*;)*) => {$(
                if 4 * $size > size_of::<T>() && 4 * $size <= N * size_of::<S::Vector>() {
                    self.compare::<T, N>(&mut vectors, $size - size_of::<T>() / 4, $size / 2);
                    $(if 4 * $distance >= size_of::<T>() {
                        self.compare::<T, N>(&mut vectors, $distance, $distance);
                    })*
                }
            )*};
        }
        merges!(2:; 4: 1; 8: 2 1; 16: 4 2 1; 32: 8 4 2 1; 64: 16 8 4 2 1; 128: 32 16 8 4 2 1;);
        padded = vectors;
        keys.copy_from_slice(&cast_slice(&padded)[..keys.len()]);
    }

    /// Orders the key at each word `k` with that at `k ^ distance`. The greater goes where `k` has the bit.
    #[inline(always)]
    fn compare<T: Key, const N: usize>(&self, vectors: &mut [S::Vector; N], distance: usize, bit: usize) {
        let (simd, words) = (self.simd, size_of::<S::Vector>() / 4);
        for own in 0..N {
            let partner = own ^ (distance / words);
            if partner < own {
                continue;
            }
            let [low, high] = simd.ordered::<T>(vectors[own], simd.exchanged(vectors[partner], distance % words));
            if partner == own {
                vectors[own] = simd.blended(low, high, bit);
            } else {
                (vectors[own], vectors[partner]) = (low, simd.exchanged(high, distance % words));
            }
        }
    }
}

/// Tukey's: the median of three medians of three.
#[inline(always)]
fn ninther<T: Key>(keys: &[T]) -> T {
    let (median, step) = (|[a, b, c]: [T; 3]| a.min(b).max(a.max(b).min(c)), keys.len() / 9);
    let of_three = |first: usize| median([keys[first * step], keys[(first + 3) * step], keys[(first + 6) * step]]);
    median([of_three(0), of_three(1), of_three(2)])
}
