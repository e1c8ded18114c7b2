//! A few vectors times a matrix that is read where it lies, since to pack it would take longer than the products.
//!
//! The matrix is a list of *lines*. Either each line gives one entry of a result, or the result is a weighted sum of the
//! lines. A few lines at a time are brought into the cache and meet every vector there. What is done to one vector
//! follows from the matrix's shape alone.

use std::array::{from_fn, from_mut, from_ref};
use std::ops::Range;

use bytemuck::{Zeroable, bytes_of, cast_slice, cast_slice_mut, pod_read_unaligned};
use pulp::{Simd, WithSimd};
use rustfft::num_traits::Float;

use crate::dense::{Real, subtract, vectorized};
use crate::helpers::{for_each_part, part_size};
use crate::memory::{self, Result};
use crate::real_lanes::Lanes;
use crate::{Helpers, Precision, Product, VectorWidth};

/// So many lines go together, which hides the latency of their sums.
const TOGETHER: usize = 8;
/// A part has a multiple of so many entries of the result, so that no two write to one cache line.
const UNIT: usize = 16;
/// A weighted sum is cut into parts of at least so many lines, each of which has a result of its own to be added up.
const LEAST_LINES: usize = 64;

/// The right factor of a product.
pub struct UnpackedMatrix<'a> {
    pub product: Product,
    pub precision: Precision,
    pub entries: &'a [u8],
    pub width: VectorWidth,
}

impl UnpackedMatrix<'_> {
    /// Sets each result, of `columns` entries, to its vector, of `depth`, times the matrix.
    pub fn multiply(&self, vectors: &[&[u8]], results: &mut [&mut [u8]], helpers: &dyn Helpers) -> Result {
        match self.precision {
            _ if vectors.is_empty() => Ok(()),
            Precision::Single => self.multiply_in::<f32>(vectors, results, helpers),
            Precision::Double => self.multiply_in::<f64>(vectors, results, helpers),
        }
    }

    fn multiply_in<T: Real>(&self, vectors: &[&[u8]], results: &mut [&mut [u8]], helpers: &dyn Helpers) -> Result {
        let (Product { depth, columns, transposed, .. }, count) = (self.product, vectors.len());
        let is_narrow = (if transposed[1] { depth } else { columns }) * size_of::<T>() < 64;
        let width = if is_narrow { VectorWidth::AtMost256Bits } else { self.width };
        let run = |depths, first, results: &mut [&mut [u8]]| {
            width.arch().dispatch(Part { matrix: self, depths, first, vectors, results });
            Ok(())
        };
        let work = depth as f64 * columns as f64;
        if transposed[1] || columns >= depth {
            let size = if helpers.are_present() { part_size(columns, work, UNIT) } else { columns };
            if size >= columns {
                return run(0..depth, 0, results);
            }
            let mut rests = memory::collect(results.iter_mut().map(|result| result.chunks_mut(size * size_of::<T>())))?;
            let next = |at: usize| rests[at % count].next().expect("each result has every part");
            let mut pieces = memory::collect((0..columns.div_ceil(size) * count).map(next))?;
            return for_each_part(helpers, pieces.chunks_mut(count), |part, own| run(0..depth, part * size, own));
        }
        let size = part_size(depth, work, LEAST_LINES);
        if size >= depth {
            return run(0..depth, 0, results);
        }
        let stride = columns.next_multiple_of(UNIT);
        let mut partials = memory::zeros::<T>(depth.div_ceil(size) * count * stride)?;
        let mut pieces = memory::collect(partials.chunks_mut(stride).map(|own| cast_slice_mut(&mut own[..columns])))?;
        for_each_part(helpers, pieces.chunks_mut(count), |part, own| {
            run(part * size..depth.min((part + 1) * size), 0, own)
        })?;
        vectorized(
            #[inline(always)]
            || {
                results.iter_mut().for_each(|result| result.fill(0));
                for (at, partial) in partials.chunks(stride).enumerate() {
                    subtract(cast_slice_mut(results[at % count]), &partial[..columns], -T::one());
                }
            },
        );
        Ok(())
    }
}

/// The terms at some depths, for as many columns from `first` on as the results have.
struct Part<'a, 'b> {
    matrix: &'a UnpackedMatrix<'a>,
    depths: Range<usize>,
    first: usize,
    vectors: &'a [&'a [u8]],
    results: &'a mut [&'b mut [u8]],
}

impl WithSimd for Part<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.matrix.precision {
            Precision::Single => self.run::<S, f32>(simd),
            Precision::Double => self.run::<S, f64>(simd),
        }
    }
}

impl Part<'_, '_> {
    #[inline(always)]
    fn run<S: Simd, T: Lanes<S>>(mut self, simd: S) {
        let (is_dots, columns) = (self.matrix.product.transposed[1], self.results[0].len() / size_of::<T>());
        let lines = if is_dots { self.first..self.first + columns } else { self.depths.clone() };
        if !is_dots {
            self.results.iter_mut().for_each(|result| result.fill(0));
        }
        // Lines far apart go together, so that each is the next of a stream that the CPU prefetches.
        let apart = lines.len() / TOGETHER;
        for first in lines.start..lines.start + apart {
            self.lines::<S, T, TOGETHER>(simd, from_fn(|stream| first + stream * apart), columns);
        }
        for line in lines.start + TOGETHER * apart..lines.end {
            self.lines::<S, T, 1>(simd, [line], columns);
        }
    }

    #[inline(always)]
    fn lines<S: Simd, T: Lanes<S>, const LINES: usize>(&mut self, simd: S, numbers: [usize; LINES], columns: usize) {
        let (Product { depth, columns: all, transposed, .. }, entries) =
            (self.matrix.product, cast_slice::<u8, T>(self.matrix.entries));
        let (stride, start, len) = if transposed[1] { (depth, 0, depth) } else { (all, self.first, columns) };
        let mut lines: [&[T]; LINES] = [&[]; LINES];
        for (own, number) in lines.iter_mut().zip(numbers) {
            *own = &entries[number * stride + start..][..len];
        }
        let block = Block { simd, lines, numbers, first: transposed[1].then_some(self.first) };
        // Two vectors share the loads of the lines, if there are registers for that.
        let paired = if S::REGISTER_COUNT >= 32 && LINES > 1 { self.vectors.len() / 2 * 2 } else { 0 };
        for (vectors, results) in self.vectors[..paired].as_chunks::<2>().0.iter().zip(self.results.as_chunks_mut().0) {
            block.meet(vectors, results);
        }
        for (vector, result) in self.vectors.iter().zip(self.results.iter_mut()).skip(paired) {
            block.meet(from_ref(vector), from_mut(result));
        }
    }
}

/// Some lines, with their numbers.
struct Block<'a, S, T, const LINES: usize> {
    simd: S,
    lines: [&'a [T]; LINES],
    numbers: [usize; LINES],
    /// If each line gives an entry of a result, the number of the line that gives the first.
    first: Option<usize>,
}

/// The first so many entries as whole vectors, and the vector that ends with them.
#[inline(always)]
fn in_vectors<S: Simd, T: Lanes<S>>(entries: &[T], len: usize) -> (&[T::Vector<S>], T::Vector<S>) {
    let last = pod_read_unaligned(cast_slice(&entries[len - T::COUNT..len]));
    (cast_slice(&entries[..len - len % T::COUNT]), last)
}

impl<S: Simd, T: Lanes<S>, const LINES: usize> Block<'_, S, T, LINES> {
    #[inline(always)]
    fn meet<const N: usize>(&self, vectors: &[&[u8]; N], results: &mut [&mut [u8]; N]) {
        let (vectors, results) = (from_fn(|k| cast_slice(vectors[k])), results.each_mut().map(|it| cast_slice_mut(it)));
        match (self.lines[0].len() < T::COUNT, self.first) {
            (true, _) => self.meet_entry_by_entry::<N>(vectors, results),
            (false, Some(first)) => self.dots(first, vectors, results),
            (false, None) => self.add_weighted(vectors, results),
        }
    }

    #[inline(always)]
    fn meet_entry_by_entry<const N: usize>(&self, vectors: [&[T]; N], results: [&mut [T]; N]) {
        let add = |sum, (a, b)| Float::mul_add(a, b, sum);
        for (vector, result) in vectors.into_iter().zip(results) {
            let lines = || self.lines.iter().zip(self.numbers);
            match self.first {
                Some(first) => lines().for_each(|(line, number)| {
                    result[number - first] = line.iter().copied().zip(vector.iter().copied()).fold(T::zero(), add)
                }),
                None => result.iter_mut().enumerate().for_each(|(at, sum)| {
                    *sum += lines().map(|(line, number)| (line[at], vector[number])).fold(T::zero(), add)
                }),
            }
        }
    }

    #[inline(always)]
    fn dots<const N: usize>(&self, first: usize, vectors: [&[T]; N], results: [&mut [T]; N]) {
        let (simd, len, zero) = (self.simd, self.lines[0].len(), T::Vector::<S>::zeroed());
        let lines: [_; LINES] = from_fn(|line| in_vectors::<S, T>(self.lines[line], len));
        let vectors: [_; N] = from_fn(|k| in_vectors::<S, T>(vectors[k], len));
        let mut sums = [[zero; LINES]; N];
        for line in 0..LINES {
            for k in 0..N {
                sums[k][line] =
                    T::last_lanes(simd, T::fused(simd, [lines[line].1, vectors[k].1], zero), len % T::COUNT);
            }
        }
        for at in 0..len / T::COUNT {
            for line in 0..LINES {
                for k in 0..N {
                    sums[k][line] = T::fused(simd, [lines[line].0[at], vectors[k].0[at]], sums[k][line]);
                }
            }
        }
        for line in 0..LINES {
            for k in 0..N {
                results[k][self.numbers[line] - first] = T::total(simd, sums[k][line]);
            }
        }
    }

    /// The last vector overlaps the one before it, and gives the entries that they share the same values.
    #[inline(always)]
    fn add_weighted<const N: usize>(&self, vectors: [&[T]; N], mut sums: [&mut [T]; N]) {
        let (simd, len, zero) = (self.simd, self.lines[0].len(), T::Vector::<S>::zeroed());
        let lines: [_; LINES] = from_fn(|line| in_vectors::<S, T>(self.lines[line], len));
        let (mut weights, mut lasts) = ([[zero; LINES]; N], [zero; N]);
        for k in 0..N {
            for line in 0..LINES {
                weights[k][line] = T::splat(simd, vectors[k][self.numbers[line]]);
                lasts[k] = T::fused(simd, [lines[line].1, weights[k][line]], lasts[k]);
            }
            lasts[k] = T::sum(simd, in_vectors::<S, T>(sums[k], len).1, lasts[k]);
        }
        let whole = sums.each_mut().map(|sum| cast_slice_mut::<T, T::Vector<S>>(&mut sum[..len - len % T::COUNT]));
        #[expect(clippy::needless_range_loop, reason = "`at` counts the vectors of each line and sum")]
        for at in 0..len / T::COUNT {
            let mut terms = [zero; N];
            for line in 0..LINES {
                for k in 0..N {
                    terms[k] = T::fused(simd, [lines[line].0[at], weights[k][line]], terms[k]);
                }
            }
            for k in 0..N {
                whole[k][at] = T::sum(simd, whole[k][at], terms[k]);
            }
        }
        for (sum, last) in sums.into_iter().zip(lasts) {
            cast_slice_mut(&mut sum[len - T::COUNT..len]).copy_from_slice(bytes_of(&last));
        }
    }
}
