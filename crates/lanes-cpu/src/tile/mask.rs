//! Reads the mask that a kernel has left: counts, lists and packs the lanes that it picks.

use std::ops::Range;

use bytemuck::Pod;
use fearless_simd::prelude::*;

use crate::memory::{Region, Sink, Source};
use crate::plan::{MASK, Row};

/// Vectors of fewer lanes have no quick way to compress.
pub(super) const COMPRESSES_FROM: usize = 8;

/// The lanes of a range whose bit has one value.
#[derive(Clone, Copy)]
pub(super) struct Picked<'a> {
    workspace: Region<'a>,
    start: usize,
    end: usize,
    flip: u64,
}

impl<'a> Picked<'a> {
    pub fn new(workspace: Region<'a>, Range { start, end }: Range<usize>, wanted: bool) -> Self {
        Self { workspace, start, end, flip: if wanted { 0 } else { u64::MAX } }
    }

    fn words(self) -> Range<usize> {
        self.start / 64..self.end.div_ceil(64)
    }

    #[inline(always)]
    fn word(self, word: usize) -> u64 {
        let from_start = u64::MAX << self.start.saturating_sub(64 * word);
        let to_end = u64::MAX >> (64 * word + 64).saturating_sub(self.end);
        (self.workspace.source(MASK).get::<u64>(word) ^ self.flip) & from_start & to_end
    }

    #[inline(always)]
    pub fn count(self) -> usize {
        let mut count = 0;
        for word in self.words() {
            count += self.word(word).count_ones() as usize;
        }
        count
    }

    /// Writes their numbers as `u32`, and returns how many there are. Up to a vector of garbage may follow.
    #[inline(always)]
    pub fn list<S: Simd>(self, simd: S, list: Sink) -> usize {
        let (offsets, mut count) = (S::u32s::from_fn(simd, |lane| lane as u32), 0);
        for word in self.words() {
            let mut bits = self.word(word);
            if S::u32s::LEN >= COMPRESSES_FROM && bits != 0 {
                for first in (0..64).step_by(S::u32s::LEN) {
                    count += append(simd, offsets + (64 * word + first) as u32, bits >> first, list.skip(4 * count));
                }
                continue;
            }
            while bits != 0 {
                list.set(count, 64 * word as u32 + bits.trailing_zeros());
                count += 1;
                bits &= bits - 1;
            }
        }
        count
    }

    /// Moves their values to the front of a row, in order.
    #[inline(always)]
    pub fn pack<S: Simd>(self, simd: S, row: Row) {
        let (from, to) = (self.workspace.source(row.offset), self.workspace.sink(row.offset));
        if row.wide { self.pack_as::<S, S::u64s>(simd, from, to) } else { self.pack_as::<S, S::u32s>(simd, from, to) }
    }

    #[inline(always)]
    fn pack_as<S: Simd, V: SimdBase<S, Element: Pod>>(self, simd: S, from: Source, to: Sink) {
        let (size, mut count) = (size_of::<V::Element>(), 0);
        for word in self.words() {
            let bits = self.word(word);
            for first in (0..64.min(self.end - 64 * word)).step_by(V::LEN) {
                let values = load::<S, V>(simd, from.skip((64 * word + first) * size));
                count += append(simd, values, bits >> first, to.skip(count * size));
            }
        }
    }
}

#[inline(always)]
pub(super) fn load<S: Simd, V: SimdBase<S, Element: Pod>>(simd: S, from: Source) -> V {
    let mut values = V::splat(simd, bytemuck::Zeroable::zeroed());
    Sink::over(values.as_mut_slice()).copy(from, V::LEN * size_of::<V::Element>());
    values
}

/// Writes a whole vector that starts with the picked values, and returns how many those are.
#[inline(always)]
pub(super) fn append<S: Simd, V: SimdBase<S, Element: Pod>>(simd: S, values: V, bits: u64, to: Sink) -> usize {
    let packed = values.compress(V::Mask::from_bitmask(simd, bits));
    to.copy(Source::new(bytemuck::cast_slice(packed.as_slice())), V::LEN * size_of::<V::Element>());
    (bits & ((1 << V::LEN) - 1)).count_ones() as usize
}
