//! The ways to fill a block from its picks, and the choice among them. An item is `N` opaque bytes.
//!
//! The thresholds are where `benchmarks/choose.py` changed sides on two Zen 5 cores.

use std::mem::MaybeUninit;

use super::block::{Access, Block, MAX_PICKS, SHORT_ROW};
use super::vectors::{self, Changes, Planes};
use super::{Job, prefetch};
use crate::choose::plan::Choices;

/// Runs of equal picks are copied whole from this mean length on.
const LONG_RUN: usize = 32;
/// Blending reads every choice, which pays for up to this many.
const FEW_CHOICES: usize = 16;
/// How many items ahead a gather prefetches.
const GATHER_AHEAD: usize = 128;
/// The vector kernels take items of up to this many bytes.
const WIDEST_LANE: usize = 8;

/// An item of the result, which starts uninitialised.
pub type Slot<const N: usize> = [MaybeUninit<u8>; N];

/// Memory that one thread reuses from block to block. It grows on demand, to at most the size of a few blocks.
#[derive(Default)]
pub struct Staging {
    picks: Vec<u32>,
    selectors: Vec<u8>,
    choices: Vec<u8>,
}

/// The choices of a job, as seen from one block.
pub struct Sources<'a, const N: usize> {
    pub job: &'a Job<'a>,
    pub block: &'a Block,
}

impl<const N: usize> Sources<'_, N> {
    const FITS_A_LANE: bool = N.is_power_of_two() && N <= WIDEST_LANE;

    pub fn fill(&self, picks: &[u32], staging: &mut Staging, out: &mut [Slot<N>]) {
        let Block { rows, columns, index, .. } = *self.block;
        if Self::FITS_A_LANE
            && let Some(planes) = &self.job.planes
        {
            return self.permute(planes, picks, staging, out);
        }
        if rows == 1
            && index.step != 0
            && let Some(changes) = Changes::find(self.job.level, picks, columns / LONG_RUN)
        {
            return self.copy_runs(&changes, picks, out);
        }
        let long_uniform_rows = index.step == 0 && columns >= SHORT_ROW;
        if Self::FITS_A_LANE && !long_uniform_rows && self.job.plan.count() <= FEW_CHOICES && !self.is_table() {
            return self.blend(picks, staging, out);
        }
        for (row, out) in out.chunks_exact_mut(columns).enumerate() {
            let picks = &picks[row * index.row_step..];
            match index.step {
                0 => self.copy(picks[0] as usize, row, 0, out),
                _ if self.is_table() => self.look_up(row, picks, out),
                _ if columns >= GATHER_AHEAD => self.gather(row, &picks[..columns], out),
                _ => (0..columns).for_each(|at| self.copy(picks[at] as usize, row, at, &mut out[at..=at])),
            }
        }
    }

    /// The buffer of a choice, and where the block lies in it.
    #[inline(always)]
    fn source(&self, pick: usize) -> (&[[u8; N]], Access) {
        let Job { buffers, plan, .. } = self.job;
        match &plan.choices {
            Choices::Listed(layout_of) => (buffers[pick].as_chunks().0, self.block.layouts[layout_of[pick]]),
            Choices::Stacked { stride, .. } => {
                let access = self.block.layouts[0];
                (buffers[0].as_chunks().0, Access { start: access.start + pick * stride, ..access })
            }
        }
    }

    /// Whether the choices are adjacent items that stay the same along a row.
    fn is_table(&self) -> bool {
        matches!(self.job.plan.choices, Choices::Stacked { stride: 1, .. }) && self.block.layouts[0].step == 0
    }

    /// One pick serves a stretch of a row.
    #[inline(always)]
    pub fn copy(&self, pick: usize, row: usize, column: usize, out: &mut [Slot<N>]) {
        let (items, access) = self.source(pick);
        let items = &items[access.at(row, column)..];
        match access.step {
            0 if out.len() >= SHORT_ROW => out.fill(items[0].map(MaybeUninit::new)),
            1 if out.len() >= SHORT_ROW => {
                let bytes = items[..out.len()].as_flattened();
                out.as_flattened_mut().write_copy_of_slice(bytes);
            }
            step => out.iter_mut().enumerate().for_each(|(at, out)| put(out, items[at * step])),
        }
    }

    /// The picks change seldom. Each run comes from another place, so it has to be asked for early.
    fn copy_runs(&self, changes: &Changes, picks: &[u32], out: &mut [Slot<N>]) {
        let len = picks.len();
        changes.for_each_run(len, |start, end| {
            let (items, access) = self.source(picks[start] as usize);
            if start > 0 {
                prefetch::range(items, access.at(0, start), (end - start) * access.step.min(1));
            }
        });
        changes.for_each_run(len, |start, end| {
            let (items, access) = self.source(picks[start] as usize);
            if access.step == 1
                && end == len
                && let Some(pick) = self.job.peek(self.block.index.start + len)
            {
                let (upcoming, ahead) = self.source(pick);
                vectors::copy_ahead_of(
                    self.job.level,
                    items[access.at(0, start)..access.at(0, end)].as_flattened(),
                    upcoming.get(ahead.at(0, len)..).unwrap_or_default().as_flattened(),
                    out[start..].as_flattened_mut(),
                );
            } else {
                self.copy(picks[start] as usize, 0, start, &mut out[start..end]);
            }
        });
    }

    /// The choices are a small table, the same for the whole result.
    fn permute(&self, planes: &Planes, picks: &[u32], staging: &mut Staging, out: &mut [Slot<N>]) {
        let selectors = room(&mut staging.selectors, picks.len());
        vectors::spread::<1>(self.job.level, picks, selectors.as_chunks_mut().0);
        planes.look_up::<N>(self.job.level, selectors, out.as_flattened_mut());
    }

    /// There are few choices. Whatever is broadcast is written out first, for this block alone.
    fn blend(&self, picks: &[u32], staging: &mut Staging, out: &mut [Slot<N>]) {
        let (count, len) = (self.job.plan.count(), out.len());
        debug_assert!(len <= MAX_PICKS);
        let mut streams = [&[][..]; FEW_CHOICES];
        let all_dense = self.block.layouts.iter().all(|&access| self.block.is_dense(access));
        let mut rooms = room(&mut staging.choices, if all_dense { 0 } else { count * len * N }).chunks_mut(len * N);
        for (pick, stream) in streams[..count].iter_mut().enumerate() {
            let (items, access) = self.source(pick);
            *stream =
                self.block.densely(items, access, || rooms.next().unwrap_or_default().as_chunks_mut().0).as_flattened();
        }
        let picks =
            self.block.densely(picks, Access { start: 0, ..self.block.index }, || room(&mut staging.picks, len));
        let selectors = room(&mut staging.selectors, len * N);
        vectors::spread::<N>(self.job.level, picks, selectors.as_chunks_mut().0);
        let upcoming = self.job.indices.bytes(self.block.index.start + self.block.index_len(), self.block.index_len());
        vectors::blend(self.job.level, &streams[..count], selectors, upcoming, out.as_flattened_mut());
    }

    /// Any other table: one load for each item.
    fn look_up(&self, row: usize, picks: &[u32], out: &mut [Slot<N>]) {
        let (items, access) = self.source(0);
        let table = &items[access.at(row, 0)..];
        let ((groups, tail), (pick_groups, pick_tail)) =
            (out.as_chunks_mut::<8>(), picks[..self.block.columns].as_chunks::<8>());
        let load = |(out, &pick): (&mut Slot<N>, &u32)| put(out, table[pick as usize]);
        // The compiler does not unroll a loop with a bounds check by itself.
        groups.iter_mut().zip(pick_groups).for_each(|(out, picks)| out.iter_mut().zip(picks).for_each(load));
        tail.iter_mut().zip(pick_tail).for_each(load);
    }

    /// Many choices. Nearly every load misses the cache, so many are kept in flight.
    fn gather(&self, row: usize, picks: &[u32], out: &mut [Slot<N>]) {
        let mut in_flight = [&[0; N]; GATHER_AHEAD];
        for (at, &pick) in picks.iter().enumerate() {
            let (items, access) = self.source(pick as usize);
            prefetch::item(items, access.at(row, at));
            let arrived = std::mem::replace(&mut in_flight[at % GATHER_AHEAD], &items[access.at(row, at)]);
            if let Some(earlier) = at.checked_sub(GATHER_AHEAD) {
                put(&mut out[earlier], *arrived);
            }
        }
        for (at, out) in out.iter_mut().enumerate().skip(picks.len().saturating_sub(GATHER_AHEAD)) {
            put(out, *in_flight[at % GATHER_AHEAD]);
        }
    }
}

#[inline(always)]
fn put<const N: usize>(slot: &mut Slot<N>, item: [u8; N]) {
    slot.write_copy_of_slice(&item);
}

fn room<T: Copy + Default>(buffer: &mut Vec<T>, len: usize) -> &mut [T] {
    buffer.resize(len.max(buffer.len()), T::default());
    &mut buffer[..len]
}
