//! What each thread does across elements: cuts its shares into tiles and runs those.

use std::ops::Range;

use lanes_compiler::ir::{Program, Space};
use smallvec::SmallVec;

use super::arrays::{Arrays, LocalLayout, ShareResult, needs_row_table};
use super::{Lookahead, Tile};
use crate::job::{Job, Shares};
use crate::kernels::Kernels;
use crate::memory::Region;
use crate::plan::Plan;
use crate::shares::Share;
use crate::workspace::with_workspace;
use crate::{Error, Level};

/// A program as steps and kernels for tiles.
pub struct Tiles {
    level: Level,
    plan: Plan,
    kernels: Kernels,
}

/// What all threads of a call have in common.
pub struct Tiling<'a> {
    tiles: &'a Tiles,
    job: &'a Job<'a>,
    lanes: usize,
    layout: LocalLayout,
}

impl Tiles {
    pub fn new(program: &Program, level: Level, compile: impl FnOnce(&Plan) -> Kernels) -> Self {
        let mut plan = Plan::new(program.clone());
        let kernels = compile(&plan);
        plan.kernels = Vec::new();
        Self { level, plan, kernels }
    }

    pub fn is_interpreted(&self) -> bool {
        matches!(self.kernels, Kernels::Interpreted(..))
    }

    pub fn functions(&self) -> Vec<(String, &[u8])> {
        match &self.kernels {
            #[cfg(machine_code)]
            Kernels::Machine(executable) => executable.functions(),
            Kernels::Interpreted(..) => Vec::new(),
        }
    }

    /// How many elements a tile holds.
    pub fn lanes(&self) -> usize {
        self.plan.tile
    }

    pub fn tiling<'a>(&'a self, job: &'a Job<'a>, elements: usize) -> Tiling<'a> {
        let is_broadcast = |space: &Space| match *space {
            Space::Input(number) => needs_row_table(job.operands[number].rows),
            Space::Sum(number) => needs_row_table(job.result_maps[number]),
            _ => false,
        };
        let (lanes, start) = (self.plan.tile.min(elements), self.kernels.end().max(self.plan.bytes));
        Tiling { tiles: self, job, lanes, layout: LocalLayout::new(&self.plan.arrays, start, lanes, is_broadcast) }
    }
}

impl Tiling<'_> {
    pub fn work(&self, shares: Shares) -> Result<(), Error> {
        with_workspace(self.job.pool, self.layout.end, |memory| {
            let (workspace, plan) = (Region::new(memory), &self.tiles.plan);
            workspace.sink(plan.lane_numbers.offset).set_all(self.lanes, 0..self.lanes as u32);
            plan.constants.iter().for_each(|&(offset, bits)| workspace.sink(0).write(offset, bits));
            let mut lookahead = Lookahead::default();
            shares.for_each(|(share, partial)| self.run_share(workspace, share, partial, &mut lookahead));
        })
    }

    fn run_share(&self, workspace: Region, share: Share, mut partial: &mut [f64], lookahead: &mut Lookahead) {
        let (Tiles { level, plan, kernels }, Job { engine, operands, result_maps, pool, stop }) =
            (self.tiles, self.job);
        let results = share.outputs.into_iter().zip(engine.result_arrays()).zip(*result_maps);
        let results = results.map(|(((bytes, _), array), map)| match array.space {
            Space::Sum(_) => ShareResult::sum(
                partial.split_off_mut(..map.rows() * array.len).expect("a partial holds every sum"),
                map,
            ),
            _ => ShareResult::output(bytes),
        });
        let (Range { start, end }, results) = (share.elements, results.collect::<SmallVec<[_; 8]>>());
        let mut arrays = Arrays::new(plan, &self.layout, workspace, start, operands, &results);
        for first in (start..end).step_by(self.lanes).take_while(|_| !self.job.is_stopped()) {
            let lanes = self.lanes.min(end - first);
            arrays.seek(first, lanes);
            lookahead.aim(arrays.upcoming(lanes, self.lanes.min(end - first - lanes)));
            Tile { level: *level, kernels, workspace, arrays: &arrays, lookahead, stop }.run(&plan.steps, lanes);
            pool.finished(lanes);
        }
    }
}
