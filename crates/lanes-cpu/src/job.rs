//! What each thread does in a call: takes shares, cuts them into tiles and runs those.

use std::ops::Range;
use std::slice::ChunksMut;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::Space;
use smallvec::SmallVec;

use crate::memory::Region;
use crate::shares::{Dealing, Share};
use crate::tile::{Arrays, LocalLayout, Lookahead, ShareResult, Tile, needs_row_table};
use crate::workspace::with_workspace;
use crate::{Engine, Error, Operand, Pool};

/// What all threads of a call have in common.
pub struct Job<'a> {
    engine: &'a Engine,
    operands: &'a [Operand<'a>],
    result_maps: &'a [&'a RowMap],
    tile: usize,
    layout: LocalLayout,
}

impl<'a> Job<'a> {
    pub fn new(engine: &'a Engine, elements: usize, operands: &'a [Operand], result_maps: &'a [&'a RowMap]) -> Self {
        let is_broadcast = |space: &Space| match *space {
            Space::Input(number) => needs_row_table(&operands[number].rows),
            Space::Sum(number) => needs_row_table(result_maps[number]),
            _ => false,
        };
        let (tile, start) = (engine.plan.tile.min(elements), engine.kernels.end().max(engine.plan.bytes));
        let layout = LocalLayout::new(&engine.plan.arrays, start, tile, is_broadcast);
        Self { engine, operands, result_maps, tile, layout }
    }

    /// Deals out `all`, and returns how long the threads were busy in total. Each share takes the next of `partials`.
    pub fn run(
        &self,
        all: Share,
        partials: ChunksMut<f64>,
        dealing: &Dealing,
        pool: &dyn Pool,
    ) -> Result<Duration, Error> {
        let (queue, outcome) = (Mutex::new((all, partials)), Mutex::new(Ok(Duration::ZERO)));
        let next = || {
            let (all, partials) = &mut *lock(&queue);
            Some((all.take(dealing.next_size(all.elements.len()))?, partials.next().unwrap_or_default()))
        };
        let work = |_| match (self.work(&next), &mut *lock(&outcome)) {
            (Ok(busy), Ok(total)) => *total += busy,
            (Ok(_), Err(_)) => {}
            (failure, outcome) => *outcome = failure,
        };
        if dealing.threads == 1 {
            work(0)
        } else {
            pool.for_each(dealing.threads, &work)
        }
        outcome.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs shares, each with its partial sums, until none is left. A thread that comes too late allocates nothing.
    fn work<'s, 'p>(&self, next: &impl Fn() -> Option<(Share<'s>, &'p mut [f64])>) -> Result<Duration, Error> {
        let Some(first) = next() else { return Ok(Duration::ZERO) };
        with_workspace(self.layout.end, |workspace| {
            let start = Instant::now();
            workspace.sink(self.engine.plan.lane_numbers.offset).set_all(self.tile, 0..self.tile as u32);
            self.engine.plan.constants.iter().for_each(|&(offset, bits)| workspace.sink(0).write(offset, bits));
            let mut lookahead = Lookahead::default();
            for (share, partial) in std::iter::once(first).chain(std::iter::from_fn(next)) {
                self.run_share(workspace, share, partial, &mut lookahead);
            }
            start.elapsed()
        })
    }

    fn run_share(&self, workspace: Region, share: Share, mut partial: &mut [f64], lookahead: &mut Lookahead) {
        let Engine { level, plan, kernels, .. } = self.engine;
        let results = share.outputs.into_iter().zip(self.engine.result_arrays()).zip(self.result_maps);
        let results = results.map(|(((bytes, _), array), map)| match array.space {
            Space::Sum(_) => ShareResult::sum(
                partial.split_off_mut(..map.rows() * array.len).expect("a partial holds every sum"),
                map,
            ),
            _ => ShareResult::output(bytes),
        });
        let (Range { start, end }, results) = (share.elements, results.collect::<SmallVec<[_; 8]>>());
        let mut arrays = Arrays::new(plan, &self.layout, workspace, start, self.operands, &results);
        for first in (start..end).step_by(self.tile) {
            let lanes = self.tile.min(end - first);
            arrays.seek(first, lanes);
            lookahead.aim(arrays.upcoming(lanes, self.tile.min(end - first - lanes)));
            Tile { level: *level, kernels, workspace, arrays: &arrays, lookahead }.run(&plan.steps, lanes);
        }
    }
}

/// A panic that poisons a lock is reported by the pool.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
