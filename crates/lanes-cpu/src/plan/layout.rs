//! Hands out the rows of a frame, and sizes frames to the caches.

use lanes_compiler::ir::{Array, Space};

use super::{LANE_BLOCK, MAX_LANES, Row};
use crate::workspace::ALIGNMENT;

/// A frame that holds no other is swept again and again, so it should stay in the first-level cache.
const INNER_BYTES: usize = 24 << 10;
const INNER_LANES: usize = 512;
/// One that does is the pool from which those inside it are filled: the larger, the fuller their vectors.
const OUTER_BYTES: usize = 256 << 10;
/// Below this, the fixed cost of a step outweighs any cache miss.
const MIN_LANES: usize = 128;

/// What planning a frame has shown about it.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub parent: Option<usize>,
    /// Rows of 4-byte lanes; a wide row is two.
    pub units: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Extent {
    pub start: usize,
    pub capacity: usize,
}

impl Extent {
    /// The gap keeps rows from lying a multiple of 4 KiB apart, where they would evict each other.
    pub fn offset(self, unit: usize) -> usize {
        self.start + unit * (4 * self.capacity + ALIGNMENT)
    }
}

/// A tile shrinks so that its elements' own arrays stay in the second-level cache, though only huge locals take it
/// below a few vectors.
pub(super) fn most_lanes(arrays: &[Array]) -> usize {
    let bytes = |counts: fn(&Space) -> bool| {
        arrays.iter().filter(|array| counts(&array.space)).map(Array::bytes).fold(1, usize::saturating_add)
    };
    let own = bytes(|space| matches!(space, Space::Local | Space::Input(_) | Space::Output(_)));
    let least = if bytes(|space| *space == Space::Local) > OUTER_BYTES / 4 { LANE_BLOCK } else { 4 * LANE_BLOCK };
    (OUTER_BYTES / own).clamp(least, MAX_LANES)
}

/// Each frame starts where its parent ends, so siblings share memory. Parents come first in `usages`.
pub(super) fn place_frames(usages: &[Usage], start: usize, max_lanes: usize) -> Vec<Extent> {
    let mut is_parent = vec![false; usages.len()];
    usages.iter().filter_map(|usage| usage.parent).for_each(|parent| is_parent[parent] = true);
    let mut extents: Vec<Extent> = Vec::with_capacity(usages.len());
    for (usage, is_parent) in usages.iter().zip(is_parent) {
        let (bytes, most) = if is_parent { (OUTER_BYTES, MAX_LANES) } else { (INNER_BYTES, INNER_LANES) };
        let wanted = (bytes / (4 * usage.units.max(1))).clamp(MIN_LANES, most) / 64 * 64;
        let (start, limit) = match usage.parent {
            Some(parent) => (extents[parent].offset(usages[parent].units), extents[parent].capacity),
            None => (start.next_multiple_of(ALIGNMENT), max_lanes.next_multiple_of(LANE_BLOCK)),
        };
        extents.push(Extent { start, capacity: wanted.min(limit) });
    }
    extents
}

/// The rows of the frame being planned.
pub(super) struct Rows {
    pub frame: usize,
    pub extent: Extent,
    pub units: usize,
    /// Narrow, then wide. The row freed last is the likeliest to be in cache.
    free: [Vec<Row>; 2],
}

impl Rows {
    pub fn new(frame: usize, extent: Extent) -> Self {
        Self { frame, extent, units: 0, free: Default::default() }
    }

    pub fn take(&mut self, wide: bool) -> Row {
        self.free[usize::from(wide)].pop().unwrap_or_else(|| {
            let offset = self.extent.offset(self.units);
            self.units += 1 + usize::from(wide);
            Row { offset, wide }
        })
    }

    pub fn give_back(&mut self, row: Row) {
        self.free[usize::from(row.wide)].push(row);
    }
}
