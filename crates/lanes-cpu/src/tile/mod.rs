//! Runs a plan's steps on one tile of elements.

mod access;
mod arrays;
mod cells;
mod control;
mod job;
mod lanes;
mod lookahead;
mod mask;
mod narrow;
mod order;
mod transpose;

pub use job::Tiles;

use std::sync::atomic::{AtomicBool, Ordering};

use self::arrays::Arrays;
use self::lookahead::Lookahead;
use crate::Level;
use crate::kernels::Kernels;
use crate::memory::Region;
use crate::plan::{Place, Step};

pub struct Tile<'a> {
    pub level: Level,
    pub kernels: &'a Kernels,
    pub workspace: Region<'a>,
    pub arrays: &'a Arrays<'a>,
    pub lookahead: &'a Lookahead,
    /// Ends every loop early, which leaves garbage.
    pub stop: &'a AtomicBool,
}

impl Tile<'_> {
    /// Runs steps on the first `lanes` lanes of their frame, of which there is at least one.
    pub fn run(&self, steps: &[Step], lanes: usize) {
        for step in steps {
            match step {
                Step::Kernel { index, price } => self
                    .lookahead
                    .overlap(*price, lanes, |strip| self.kernels.run(*index, self.level, self.workspace, strip)),
                Step::Scalars(ops) => ops.iter().for_each(|op| op.run(self.workspace)),
                Step::ScalarLoad { dst, array, index } => {
                    self.workspace.sink(0).write(*dst, self.load_shared(*array, self.scalar(*index)))
                }
                Step::Access(access, lane_numbers) => self.access(access, *lane_numbers, lanes),
                Step::Branch { selector, arms } => {
                    self.run(&arms[self.scalar(*selector).min(arms.len() as u64 - 1) as usize], lanes);
                }
                Step::Repeat { enter, body, again } => {
                    let mut test = *enter;
                    while self.scalar(test) != 0 && !self.is_stopped() {
                        self.run(body, lanes);
                        test = *again;
                    }
                }
                Step::Partition(partition) => self.partition(partition, lanes),
                Step::Drain(drain) => self.drain(drain, lanes),
            }
        }
    }

    fn is_stopped(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    fn scalar(&self, place: Place) -> u64 {
        place.scalar(self.workspace)
    }
}

impl Place {
    /// The bits of a value that is common to all lanes.
    #[inline]
    pub fn scalar(self, workspace: Region) -> u64 {
        match self {
            Place::Scalar(offset) => workspace.source(offset).get(0),
            Place::Constant(bits) => bits,
            Place::Row(_) => unreachable!("a uniform value does not live in a row"),
        }
    }
}
