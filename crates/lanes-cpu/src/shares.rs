//! Deals the elements of a call out to threads, each share with its own part of every result.

use std::mem::MaybeUninit;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use smallvec::SmallVec;

/// Partial sums may take this much memory, however many threads there are.
const PARTIAL_BYTES: usize = 64 << 20;
/// So many are always afforded, and no more than that many are made.
const FEW_PARTIALS: usize = 4;
const MAX_PARTIALS: usize = 64;
/// The work that pays for waking a thread: 25 microseconds.
const THREAD_PICOSECONDS: u64 = 25_000_000;
/// So much more for each array, whose lines then move between the threads' caches. A step of mctx's search has 28 arrays
/// and takes 60 microseconds, and is a tenth slower on two threads.
const ARRAY_PICOSECONDS: u64 = 1_000_000;
/// In multiples of that work.
const LONGEST_SHARE: usize = 8;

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
pub struct Pace {
    /// Zero before the first call.
    picoseconds: AtomicU64,
    /// The work that pays for a thread, in picoseconds.
    of_a_thread: u64,
}

impl Pace {
    pub fn new(arrays: usize) -> Self {
        Self { picoseconds: AtomicU64::new(0), of_a_thread: THREAD_PICOSECONDS + arrays as u64 * ARRAY_PICOSECONDS }
    }

    pub fn record(&self, elements: usize, busy: Duration) {
        if let Some(each) = (1000 * busy.as_nanos()).checked_div(elements as u128) {
            self.picoseconds.store(each.clamp(1, u64::MAX.into()) as u64, Ordering::Relaxed);
        }
    }

    /// How many elements are worth waking a thread for.
    fn worth_a_thread(&self, grain: Grain) -> usize {
        let worth = self.of_a_thread.checked_div(self.picoseconds.load(Ordering::Relaxed)).unwrap_or(0);
        (worth as usize).max(grain.unit)
    }
}

/// The numbers of elements that suit a way.
#[derive(Clone, Copy)]
pub struct Grain {
    /// A share is a multiple of this.
    pub unit: usize,
    /// Fewer than this take hardly less time.
    pub efficient: usize,
    /// How many are run at once.
    pub together: usize,
    /// How many cells of a partial sum can be cleared and added up in a small part of one element's time.
    pub partial_cells: usize,
}

/// How many threads work on a call, and how large their shares are.
pub struct Dealing {
    pub threads: usize,
    /// Whether those that run out of elements stay to help the others.
    pub has_helpers: bool,
    sizes: RangeInclusive<usize>,
    unit: usize,
}

impl Dealing {
    /// Long shares at first, in which a tile can look ahead to the next, and short ones towards the end, so that
    /// threads finish together.
    pub fn shrinking(elements: usize, threads: usize, grain: Grain, pace: &Pace) -> Self {
        let worth = pace.worth_a_thread(grain);
        let threads = threads.min(elements / worth).max(1);
        let most = grain.together.max(LONGEST_SHARE * worth);
        // Elements that are in flight together need not come from one share.
        let efficient = if grain.unit == 1 { 1 } else { grain.efficient.min(grain.together) };
        let least = if threads == 1 { most } else { worth.max(efficient.min(elements.div_ceil(threads))) };
        Self { threads, has_helpers: false, sizes: least..=most, unit: grain.unit }
    }

    /// Equal shares, each with a partial sum of `cells`. Neither threads nor pace decide their size, or so the total.
    pub fn for_sums(elements: usize, threads: usize, cells: usize, grain: Grain, pace: &Pace) -> Self {
        let affordable =
            (PARTIAL_BYTES / 8 / cells).min((elements.saturating_mul(grain.partial_cells) / cells).max(FEW_PARTIALS));
        let least = (elements / FEW_PARTIALS).clamp(grain.unit, grain.efficient);
        let size = elements.div_ceil(affordable.clamp(1, MAX_PARTIALS)).max(least).next_multiple_of(grain.unit);
        let threads = threads.min(elements / pace.worth_a_thread(grain)).min(elements.div_ceil(size)).max(1);
        Self { threads, has_helpers: false, sizes: size..=size, unit: grain.unit }
    }

    /// With as many of the pool's threads as the call is long enough for, whether or not they get an element.
    pub fn with_helpers(self, elements: usize, threads: usize, pace: &Pace) -> Self {
        let each = pace.picoseconds.load(Ordering::Relaxed);
        let worth = if each == 0 { u64::MAX } else { 1 + each.saturating_mul(elements as u64) / pace.of_a_thread };
        let threads = (worth.min(threads as u64) as usize).max(self.threads);
        Self { threads, has_helpers: threads > 1, ..self }
    }

    pub fn next_size(&self, remaining: usize) -> usize {
        (remaining / (2 * self.threads)).next_multiple_of(self.unit).clamp(*self.sizes.start(), *self.sizes.end())
    }

    pub fn most_shares(&self, elements: usize) -> usize {
        elements.div_ceil((*self.sizes.start()).max(1))
    }
}
