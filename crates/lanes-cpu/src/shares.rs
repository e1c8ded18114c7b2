//! Deals the elements of a call out to threads, each share with its own part of every result.

use std::mem::MaybeUninit;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use smallvec::SmallVec;

use crate::plan::LANE_BLOCK;

/// Partial sums may take this much memory, however many threads there are.
const PARTIAL_BYTES: usize = 64 << 20;
const MAX_PARTIALS: usize = 64;
/// The work that pays for waking a thread: 25 microseconds.
const THREAD_PICOSECONDS: u64 = 25_000_000;
/// In multiples of that work.
const LONGEST_SHARE: usize = 8;
/// Fewer lanes than this take hardly less time, since a step then waits for its own results.
const EFFICIENT: usize = 256;

type Bytes<'a> = &'a mut [MaybeUninit<u8>];

/// Consecutive elements.
pub struct Share<'a> {
    pub elements: Range<usize>,
    /// For each result, the bytes of these elements and the size of one. A sum has none.
    pub outputs: SmallVec<[(Bytes<'a>, usize); 4]>,
}

impl<'a> Share<'a> {
    /// Splits off up to `most` elements from the front.
    pub fn take(&mut self, most: usize) -> Option<Self> {
        let count = most.min(self.elements.len());
        let split = |(bytes, size): &mut (Bytes<'a>, usize)| {
            (bytes.split_off_mut(..count * *size).expect("an output has room for every element"), *size)
        };
        (count > 0).then(|| {
            self.elements.start += count;
            let elements = self.elements.start - count..self.elements.start;
            Self { elements, outputs: self.outputs.iter_mut().map(split).collect() }
        })
    }
}

/// How long an element took in the last call. No guess from the program could know how often its loops run.
#[derive(Default)]
pub struct Pace {
    /// Zero before the first call.
    picoseconds: AtomicU64,
}

impl Pace {
    pub fn record(&self, elements: usize, busy: Duration) {
        if let Some(each) = (1000 * busy.as_nanos()).checked_div(elements as u128) {
            self.picoseconds.store(each.clamp(1, u64::MAX.into()) as u64, Ordering::Relaxed);
        }
    }

    /// How many elements are worth waking a thread for.
    fn worth_a_thread(&self) -> usize {
        (THREAD_PICOSECONDS.checked_div(self.picoseconds.load(Ordering::Relaxed)).unwrap_or(0) as usize).max(LANE_BLOCK)
    }
}

/// How many threads work on a call, and how large their shares are.
pub struct Dealing {
    pub threads: usize,
    sizes: RangeInclusive<usize>,
}

impl Dealing {
    /// Long shares at first, in which a tile can look ahead to the next, and short ones towards the end, so that
    /// threads finish together.
    pub fn shrinking(elements: usize, threads: usize, tile: usize, pace: &Pace) -> Self {
        let worth = pace.worth_a_thread();
        let threads = threads.min(elements / worth).max(1);
        let most = tile.max(LONGEST_SHARE * worth);
        let least = if threads == 1 { most } else { worth.max(EFFICIENT.min(tile).min(elements.div_ceil(threads))) };
        Self { threads, sizes: least..=most }
    }

    /// Equal shares, each with a partial sum of `cells`. Neither threads nor pace decide their size, or so the total.
    pub fn for_sums(elements: usize, threads: usize, cells: usize, pace: &Pace) -> Self {
        // Past a few, partials must not cost more to clear and add up than the elements cost to run.
        let affordable = (PARTIAL_BYTES / 8 / cells).min((elements.saturating_mul(8) / cells).max(4));
        let least = (elements / 4).clamp(LANE_BLOCK, EFFICIENT);
        let size = elements.div_ceil(affordable.clamp(1, MAX_PARTIALS)).max(least).next_multiple_of(LANE_BLOCK);
        Self {
            threads: threads.min(elements / pace.worth_a_thread()).min(elements.div_ceil(size)).max(1),
            sizes: size..=size,
        }
    }

    pub fn next_size(&self, remaining: usize) -> usize {
        (remaining / (2 * self.threads)).next_multiple_of(LANE_BLOCK).clamp(*self.sizes.start(), *self.sizes.end())
    }

    pub fn most_shares(&self, elements: usize) -> usize {
        elements.div_ceil((*self.sizes.start()).max(1))
    }
}
