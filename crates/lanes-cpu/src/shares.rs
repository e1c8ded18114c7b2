//! Deals the elements of a call out to threads, each share with its own part of every result.

use std::mem::MaybeUninit;
use std::ops::Range;

use smallvec::SmallVec;

/// Partial sums may take this much memory, however many threads there are.
const PARTIAL_BYTES: usize = 64 << 20;
const MAX_PARTIALS: usize = 64;

/// Consecutive elements.
pub struct Share<'a> {
    pub elements: Range<usize>,
    /// For each result, the bytes of these elements and the size of one. A sum has none.
    pub outputs: SmallVec<[(&'a mut [MaybeUninit<u8>], usize); 4]>,
}

impl<'a> Share<'a> {
    /// Splits off up to `most` elements from the front.
    pub fn take(&mut self, most: usize) -> Option<Self> {
        let count = most.min(self.elements.len());
        let split = |(bytes, size): &mut (&'a mut [MaybeUninit<u8>], usize)| {
            (bytes.split_off_mut(..count * *size).expect("an output has room for every element"), *size)
        };
        (count > 0).then(|| {
            self.elements.start += count;
            let elements = self.elements.start - count..self.elements.start;
            Self { elements, outputs: self.outputs.iter_mut().map(split).collect() }
        })
    }
}

/// How large the shares are.
#[derive(Clone, Copy)]
pub enum Dealing {
    /// Whole tiles at first and smaller shares towards the end, so that threads finish together.
    Shrinking { threads: usize, least: usize, most: usize },
    /// One partial sum for each share. The size does not depend on the threads, so neither does the total.
    Fixed { size: usize },
}

impl Dealing {
    /// `least` elements are worth handing to another thread.
    pub fn for_sums(elements: usize, least: usize, cells: usize) -> Self {
        // Past a few, partials must not cost more to clear and add up than the elements cost to run.
        let affordable = (PARTIAL_BYTES / (8 * cells)).min((elements.saturating_mul(8) / cells).max(4));
        Self::Fixed { size: elements.div_ceil(affordable.clamp(1, MAX_PARTIALS)).max(least) }
    }

    pub fn next_size(self, remaining: usize) -> usize {
        match self {
            Self::Shrinking { threads: 1, .. } => remaining,
            Self::Shrinking { threads, least, most } => {
                (remaining / (2 * threads)).max(least).next_multiple_of(16).min(most)
            }
            Self::Fixed { size } => size,
        }
    }
}
