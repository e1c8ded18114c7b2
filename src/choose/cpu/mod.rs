//! Runs a [`Plan`] on slices of host memory.

mod block;
mod picks;
mod prefetch;
mod strategies;
#[cfg(test)]
mod tests;
mod vectors;

use std::mem::MaybeUninit;

use lanes_cpu::Level;

use self::block::{Block, MAX_PICKS};
pub use self::picks::Indices;
use self::strategies::{Sources, Staging};
use self::vectors::Planes;
use super::mode::Mode;
use super::plan::{Choices, Plan};

/// Some index is out of range in [`Mode::Raise`].
#[derive(Debug, PartialEq, Eq)]
pub struct BadIndex;

type Fill = fn(&Job, usize, &mut [MaybeUninit<u8>]) -> Result<(), BadIndex>;

/// One call, of which any thread can do any part.
pub struct Job<'a> {
    plan: Plan,
    indices: &'a dyn Indices,
    buffers: &'a [&'a [u8]],
    mode: Mode,
    level: Level,
    item_bytes: usize,
    planes: Option<Planes>,
    fill: Fill,
}

impl<'a> Job<'a> {
    /// `buffers` hold the choices, in elements of `element_bytes`. Returns `None` if there is no kernel for that size.
    pub fn new(
        mut plan: Plan,
        indices: &'a dyn Indices,
        buffers: &'a [&'a [u8]],
        element_bytes: usize,
        mode: Mode,
        level: Level,
    ) -> Option<Self> {
        let mut item_bytes = element_bytes;
        if let Some(tuple_bytes) = plan.tuple_len().and_then(|len| len.checked_mul(element_bytes))
            && kernel(tuple_bytes).is_some()
        {
            plan.fold_tuples();
            item_bytes = tuple_bytes;
        }
        let planes = small_table(&plan, buffers, item_bytes, level);
        Some(Self { plan, indices, buffers, mode, level, item_bytes, planes, fill: kernel(item_bytes)? })
    }

    /// The unit in which the result may be split.
    pub fn item_bytes(&self) -> usize {
        self.item_bytes
    }

    /// Fills `out`, the part of the result that starts `offset` bytes in.
    pub fn fill(&self, offset: usize, out: &mut [MaybeUninit<u8>]) -> Result<(), BadIndex> {
        (self.fill)(self, offset / self.item_bytes, out)
    }

    /// The pick of the index at `position`, if there is one.
    fn peek(&self, position: usize) -> Option<usize> {
        let index = (!self.indices.bytes(position, 1).is_empty()).then(|| self.indices.value(position))?;
        self.mode.pick(index, self.plan.count())
    }
}

/// The choices ready for shuffling, if each is one item and the result is long enough to repay that.
fn small_table(plan: &Plan, buffers: &[&[u8]], item_bytes: usize, level: Level) -> Option<Planes> {
    let count = plan.count();
    let is_table = plan.layouts.iter().flatten().all(|&stride| stride == 0);
    let pays =
        count <= Planes::capacity(level, item_bytes) && matches!(plan.dims[..], [len] if len >= count * item_bytes);
    let entry = |pick| match plan.choices {
        Choices::Listed(_) => buffers[pick],
        Choices::Stacked { stride, .. } => &buffers[0][pick * stride * item_bytes..],
    };
    (is_table && pays).then(|| Planes::new((0..count).map(entry), item_bytes))
}

/// The sizes of the element types, and of their triples, such as pixels and points.
fn kernel(item_bytes: usize) -> Option<Fill> {
    Some(match item_bytes {
        1 => fill::<1>,
        2 => fill::<2>,
        3 => fill::<3>,
        4 => fill::<4>,
        6 => fill::<6>,
        8 => fill::<8>,
        12 => fill::<12>,
        16 => fill::<16>,
        24 => fill::<24>,
        _ => return None,
    })
}

fn fill<const N: usize>(job: &Job, mut position: usize, out: &mut [MaybeUninit<u8>]) -> Result<(), BadIndex> {
    let Job { plan, indices, mode, level, .. } = job;
    let count = plan.count();
    // A table too long for 32-bit picks misses the cache on every load, so going item by item costs little more.
    let item_by_item = count > picks::MAX_COUNT;
    let (mut block, mut picks, mut staging) = (Block::default(), [0; MAX_PICKS], Staging::default());
    let mut rest = out.as_chunks_mut::<N>().0;
    while !rest.is_empty() {
        block.move_to(plan, position, if item_by_item { 1 } else { rest.len() });
        let out;
        (out, rest) = rest.split_at_mut(block.rows * block.columns);
        position += out.len();
        let sources = Sources { job, block: &block };
        if item_by_item {
            sources.copy(job.peek(block.index.start).ok_or(BadIndex)?, 0, 0, out);
            continue;
        }
        let picks = &mut picks[..block.index_len()];
        if !indices.resolve(*level, *mode, count as u32, block.index.start, picks) {
            return Err(BadIndex);
        }
        sources.fill(picks, &mut staging, out);
    }
    Ok(())
}
