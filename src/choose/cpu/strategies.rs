//! The ways to fill a block from its picks, and the choice among them. An item is `N` opaque bytes.
//!
//! The thresholds are where `benchmarks/choose.py --more` changed sides on a Zen 5 core.

use std::mem::MaybeUninit;

use lanes_cpu::Level;

use super::block::{Access, Block, MAX_PICKS};
use super::vectors::{self, Changes, GRAIN, Stream};
use crate::choose::plan::Choices;

/// Runs of equal picks are copied whole from this mean length on.
const LONG_RUN: usize = 32;
/// Blending reads every choice, which pays while all of them together have this many bytes for an item...
const BLEND_BYTES: usize = 64;
/// ...and the hardware can prefetch as many streams.
const BLEND_STREAMS: usize = 16;
/// A shorter copy is not worth a call of `memcpy`.
const SHORT_COPY: usize = 8;
/// The vector kernels take items of up to this many bytes.
const WIDEST_LANE: usize = 8;
const EVERY_BYTE: u64 = 0x0101_0101_0101_0101;

/// An item of the result, which starts uninitialised.
pub type Slot<const N: usize> = [MaybeUninit<u8>; N];

#[inline(always)]
pub fn put<const N: usize>(slot: &mut Slot<N>, item: [u8; N]) {
    slot.write_copy_of_slice(&item);
}

/// Room for the picks of a block, repeated for each byte of an item.
#[repr(align(64))]
pub struct Selectors([u8; WIDEST_LANE * MAX_PICKS]);

impl Default for Selectors {
    fn default() -> Self {
        Self([0; _])
    }
}

/// The choices, as seen from one block.
pub struct Sources<'a, const N: usize> {
    pub buffers: &'a [&'a [u8]],
    pub choices: &'a Choices,
    pub count: usize,
    pub block: &'a Block,
}

impl<const N: usize> Sources<'_, N> {
    pub fn fill(&self, level: Level, picks: &[u32], selectors: &mut Selectors, out: &mut [Slot<N>]) {
        if self.block.index.step == 0 {
            return self.copy_rows(picks, out);
        }
        if self.block.rows > 1 {
            for (row, out) in out.chunks_exact_mut(self.block.columns).enumerate() {
                self.gather(row, 0, &picks[row * self.block.index.row_step..], out);
            }
            return;
        }
        let changes = Changes::find(level, picks);
        if changes.count() * LONG_RUN < picks.len() {
            return self.copy_runs(&changes, picks, out);
        }
        let mut done = 0;
        if const { N.is_power_of_two() && N <= WIDEST_LANE } {
            let whole_grains = out.len() - out.len() % (GRAIN / N);
            let (selectors, out) = (&mut selectors.0.as_chunks_mut().0[..whole_grains], &mut out[..whole_grains]);
            let longest_step = self.block.layouts.iter().map(|access| access.step).max();
            if longest_step == Some(0) && self.count * N <= vectors::permute_capacity(level) {
                self.permute(level, picks, selectors, out);
                done = whole_grains;
            } else if longest_step == Some(1) && self.count <= BLEND_STREAMS.min(BLEND_BYTES / N) {
                self.blend(level, picks, selectors, out);
                done = whole_grains;
            }
        }
        self.gather(0, done, &picks[done..], &mut out[done..]);
    }

    /// The buffer of a choice, and where the block lies in it.
    #[inline(always)]
    pub fn source(&self, pick: usize) -> (&[[u8; N]], Access) {
        match self.choices {
            Choices::Listed(layout_of) => (self.buffers[pick].as_chunks().0, self.block.layouts[layout_of[pick]]),
            Choices::Stacked { stride, .. } => {
                let access = self.block.layouts[0];
                (self.buffers[0].as_chunks().0, Access { start: access.start + pick * stride, ..access })
            }
        }
    }

    /// One pick serves a whole row.
    fn copy_rows(&self, picks: &[u32], out: &mut [Slot<N>]) {
        for (row, out) in out.chunks_exact_mut(self.block.columns).enumerate() {
            self.copy(picks[row * self.block.index.row_step], row, 0, out);
        }
    }

    /// The picks change seldom.
    fn copy_runs(&self, changes: &Changes, picks: &[u32], out: &mut [Slot<N>]) {
        let mut start = 0;
        for end in changes.run_ends().chain([picks.len()]) {
            self.copy(picks[start], 0, start, &mut out[start..end]);
            start = end;
        }
    }

    #[inline(always)]
    fn copy(&self, pick: u32, row: usize, column: usize, out: &mut [Slot<N>]) {
        let (items, access) = self.source(pick as usize);
        let items = &items[access.start + row * access.row_step + column * access.step..];
        match access.step {
            0 if out.len() >= SHORT_COPY => out.fill(items[0].map(MaybeUninit::new)),
            1 if out.len() >= SHORT_COPY => {
                let items = &items[..out.len()];
                out.as_flattened_mut().write_copy_of_slice(items.as_flattened());
            }
            step => out.iter_mut().enumerate().for_each(|(at, out)| put(out, items[at * step])),
        }
    }

    /// Every choice is constant along the row, and together they fit in two registers.
    fn permute(&self, level: Level, picks: &[u32], selectors: &mut [[u8; N]], out: &mut [Slot<N>]) {
        let mut table = [0; 2 * GRAIN];
        for (pick, entry) in table.as_chunks_mut().0[..self.count].iter_mut().enumerate() {
            let (items, access) = self.source(pick);
            *entry = items[access.start];
        }
        vectors::spread(level, picks, N as u64 * EVERY_BYTE, 0x0706_0504_0302_0100, selectors);
        vectors::permute(level, &table, selectors.as_flattened(), out.as_flattened_mut());
    }

    /// There are few choices, each dense or constant along the row.
    fn blend(&self, level: Level, picks: &[u32], selectors: &mut [[u8; N]], out: &mut [Slot<N>]) {
        let mut grains = [[0; GRAIN]; BLEND_STREAMS];
        let mut streams = [Stream::default(); BLEND_STREAMS];
        for (pick, (stream, grain)) in streams[..self.count].iter_mut().zip(&mut grains).enumerate() {
            let (items, access) = self.source(pick);
            *stream = if access.step == 0 {
                grain.as_chunks_mut().0.fill(items[access.start]);
                Stream { bytes: grain, repeats: true }
            } else {
                Stream { bytes: items[access.start..].as_flattened(), repeats: false }
            };
        }
        vectors::spread(level, picks, EVERY_BYTE, 0, selectors);
        vectors::blend(level, &streams[..self.count], selectors.as_flattened(), out.as_flattened_mut());
    }

    /// Anything else: one load for each item, from `column` on.
    #[inline(always)]
    fn gather(&self, row: usize, column: usize, picks: &[u32], out: &mut [Slot<N>]) {
        if let (Choices::Stacked { stride: 1, .. }, [access @ Access { step: 0, .. }]) =
            (self.choices, &self.block.layouts[..])
        {
            let table = &self.buffers[0].as_chunks().0[access.start + row * access.row_step..];
            return out.iter_mut().zip(picks).for_each(|(out, &pick)| put(out, table[pick as usize]));
        }
        for (at, (out, &pick)) in out.iter_mut().zip(picks).enumerate() {
            let (items, access) = self.source(pick as usize);
            put(out, items[access.start + row * access.row_step + (column + at) * access.step]);
        }
    }
}
