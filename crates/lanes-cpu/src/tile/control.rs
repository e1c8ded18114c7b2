//! Switches and loops on which lanes disagree.

use fearless_simd::{Simd, SimdBase, dispatch};

use super::Tile;
use super::lanes::{Selection, numbers, transfer};
use super::mask::Picked;
use crate::memory::Sink;
use crate::plan::{Drain, Frame, LISTS, Partition, Place};

impl Tile<'_> {
    pub(super) fn partition(&self, partition: &Partition, lanes: usize) {
        // All lists are made before any arm runs, since an arm overwrites the mask.
        self.order_by_arm(partition, lanes);
        let (list, ends) = (self.workspace.source(partition.order.offset), self.workspace.source(partition.ends));
        let end = |arm: usize| ends.get::<u64>(arm) as usize;
        for (arm, frame) in partition.arms.iter().enumerate() {
            let start = arm.checked_sub(1).map_or(0, end);
            if let Some(frame) = frame {
                self.run_arm(frame, Selection::of(list.skip(4 * start), end(arm) - start, lanes));
            }
        }
    }

    fn run_arm(&self, frame: &Frame, mut waiting: Selection) {
        while waiting.len() > 0 {
            let batch = waiting.take(frame.capacity);
            self.gather(&frame.enters, batch, 0);
            self.run(&frame.steps, batch.len());
            self.scatter(&frame.exits, batch);
        }
    }

    /// Keeps the loop's frame topped up from the lanes that are waiting, so that only the very last steps run thin.
    pub(super) fn drain(&self, drain: &Drain, lanes: usize) {
        let mut waiting = drain.entering.map_or(Selection::all(lanes), |row| {
            let count = self.list(lanes, true, self.workspace.sink(row.offset));
            Selection::of(self.workspace.source(row.offset), count, lanes)
        });
        let (frame, mut running) = (&drain.frame, 0);
        while running + waiting.len() > 0 {
            if waiting.len() > 0 && running <= frame.capacity / 4 * 3 {
                let batch = waiting.take(frame.capacity - running);
                self.gather(&frame.enters, batch, running);
                batch.write(self.workspace.sink(drain.origin.offset + 4 * running));
                running += batch.len();
            }
            self.run(&frame.steps, running);
            running = dispatch!(self.level.simd(), simd => self.retire(simd, drain, running));
        }
    }

    pub(super) fn list(&self, lanes: usize, wanted: bool, list: Sink) -> usize {
        dispatch!(self.level.simd(), simd => Picked::new(self.workspace, 0..lanes, wanted).list(simd, list))
    }

    /// Sends home the results of the lanes that are done, closes the gaps, and returns how many lanes are left.
    #[inline(always)]
    fn retire<S: Simd>(&self, simd: S, drain: &Drain, lanes: usize) -> usize {
        let workspace = self.workspace;
        let (done, others) = (workspace.source(LISTS[0]), workspace.source(LISTS[1]));
        let finished = Picked::new(workspace, 0..lanes, false).list(simd, workspace.sink(LISTS[0]));
        if finished == 0 {
            return lanes;
        }
        let origin = workspace.source(drain.origin.offset);
        workspace.sink(LISTS[1]).set_all(finished, numbers(done, finished).map(|lane| origin.get::<u32>(lane)));
        for exit in &drain.frame.exits {
            let Place::Row(from) = exit.from else { unreachable!("a loop's state varies") };
            let (to, from_row) = (workspace.sink(exit.to.offset), workspace.source(from.offset));
            transfer(from.wide, (to, others), (from_row, done), finished);
        }
        // The last lanes fill the gaps one by one, unless so many must move that packing whole vectors is cheaper.
        let running = lanes - finished;
        let last = Picked::new(workspace, running..lanes, true);
        if last.count() * S::u32s::LEN > lanes {
            for &row in &drain.carried {
                Picked::new(workspace, 0..lanes, true).pack(simd, row);
            }
        } else if let movers @ 1.. = last.list(simd, workspace.sink(LISTS[1])) {
            for row in &drain.carried {
                transfer(row.wide, (workspace.sink(row.offset), done), (workspace.source(row.offset), others), movers);
            }
        }
        running
    }
}
