//! Fetches memory while kernels run.
//!
//! A tile reads all its inputs, computes, then writes all its outputs. The hardware sees bursts and no stream, so left
//! alone it would compute and wait for memory in turns. A burst of prefetches would wait just as long, since only a few
//! can be under way; so kernels run in strips, and each strip pays for a few lines.

use std::cell::Cell;
use std::ops::Range;

use crate::hints::{LINE, prefetch_address};
use crate::plan::LANE_BLOCK;

/// The simple vector instructions that run while memory delivers one line to one core.
const PRICE_OF_LINE: usize = 24;
/// What memory delivers during the steps around a kernel.
const LINES_PER_CALL: usize = 4;
const LINES_AT_ONCE: usize = 16;
/// As many lanes as a kernel takes through its loop together.
const STRIP_STEP: usize = 4 * LANE_BLOCK;

pub type Addresses = Range<*const u8>;

/// The memory that is wanted next.
#[derive(Default)]
pub struct Lookahead {
    spans: Vec<Addresses>,
    /// The first span that is not finished, and how many of its lines are.
    progress: Cell<(usize, usize)>,
}

impl Lookahead {
    pub fn aim(&mut self, spans: impl Iterator<Item = Addresses>) {
        self.spans.clear();
        self.spans.extend(spans);
        self.progress.take();
    }

    /// Runs all `lanes` through `kernel`, which costs `price` for each block of lanes.
    #[inline(always)]
    pub fn overlap(&self, price: usize, lanes: usize, kernel: impl Fn(Range<usize>)) {
        let mut first = 0;
        while first < lanes {
            let end = match self.spans.get(self.progress.get().0) {
                Some(span) => first + self.fetch(span, price, lanes - first),
                None => lanes,
            };
            kernel(first..end);
            first = end;
        }
    }

    /// Asks for the next few lines of `span`, and returns how many of `lanes` should run meanwhile.
    fn fetch(&self, span: &Addresses, price: usize, lanes: usize) -> usize {
        let affordable = (lanes * price).div_ceil(PRICE_OF_LINE * LANE_BLOCK) + LINES_PER_CALL;
        let (number, done) = self.progress.get();
        let all = (span.end.addr() - span.start.addr()).div_ceil(LINE);
        let until = all.min(done + affordable.min(LINES_AT_ONCE));
        (done..until).for_each(|line| prefetch_address::<false>(span.start.wrapping_add(line * LINE)));
        self.progress.set(if until < all { (number, until) } else { (number + 1, 0) });
        match affordable / LINES_AT_ONCE {
            0 | 1 => lanes,
            strips => (lanes / strips).max(1).next_multiple_of(STRIP_STEP).min(lanes),
        }
    }
}
