//! What each thread does in a call: takes shares, cuts them into tiles and runs those.

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::Space;

use crate::memory::Region;
use crate::shares::Share;
use crate::tile::{Arrays, LocalLayout, Tile, TileResult, needs_row_table};
use crate::workspace::with_workspace;
use crate::{Engine, Error, Operand};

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

    /// Runs shares, each with its partial sums, until none is left. A thread that comes too late allocates nothing.
    pub fn work<'s>(&self, next: &impl Fn() -> Option<(Share<'s>, &'s mut [f64])>) -> Result<(), Error> {
        let Some(first) = next() else { return Ok(()) };
        with_workspace(self.layout.end, |workspace| {
            workspace.sink(self.engine.plan.lane_numbers.offset).set_all(self.tile, 0..self.tile as u32);
            for (mut share, partial) in std::iter::once(first).chain(std::iter::from_fn(next)) {
                while let Some(tile) = share.take(self.tile) {
                    self.run_tile(workspace, tile, partial);
                }
            }
        })
    }

    fn run_tile(&self, workspace: Region, tile: Share, mut partial: &mut [f64]) {
        let Engine { plan, kernels, .. } = self.engine;
        let results = tile.outputs.into_iter().zip(self.engine.result_arrays()).zip(self.result_maps);
        let results = results.map(|(((bytes, _), array), map)| match array.space {
            Space::Sum(_) => TileResult::sum(
                partial.split_off_mut(..map.rows() * array.len).expect("a partial holds every sum"),
                map,
            ),
            _ => TileResult::output(bytes),
        });
        let lanes = tile.elements.len();
        let arrays =
            Arrays::new(&plan.arrays, &self.layout, workspace, tile.elements, self.operands, results.collect());
        Tile { kernels, workspace, arrays: &arrays }.run(&plan.steps, lanes);
    }
}
