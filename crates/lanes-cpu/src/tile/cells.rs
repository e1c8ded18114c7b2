//! Moves many cells of each element between a buffer and rows at once.
//!
//! A buffer keeps an element's cells together and a row keeps one cell of all elements, so this is a transposition. Cell
//! by cell it would sweep the tile's part of the buffer once for each.

use super::access::Lanes;
use super::arrays::View;
use crate::memory::Word;
use crate::plan::{Place, Row};

/// Lanes to take together: few enough that their cache lines stay, even if all fall into one set.
const GROUP: usize = 8;

impl View<'_> {
    /// The CPU sees no stream in a transposition. As `index` runs, this offset sweeps the next group's elements.
    #[inline(always)]
    fn ahead(&self, first_cell: usize, index: usize) -> usize {
        (first_cell + GROUP * (self.row_stride + index * self.index_stride)).wrapping_mul(self.cell.bytes())
    }
}

impl Lanes<'_> {
    /// Visits each group of lanes, with the first cell of each. The last group repeats its last lane.
    #[inline(always)]
    fn for_each_group(self, view: &View, mut visit: impl FnMut(usize, [usize; GROUP])) {
        for first in (0..self.count).step_by(GROUP) {
            visit(first, std::array::from_fn(|at| self.first_cell(view, (first + at).min(self.count - 1))));
        }
    }

    pub(super) fn load_cells<C: Word, L: Word>(self, view: View, cells: &[(usize, Row)]) {
        let workspace = self.tile.workspace;
        self.for_each_group(&view, |first, starts| {
            let elements = starts.map(|start| view.source.skip(start * size_of::<C>()).take(view.len * size_of::<C>()));
            for &(index, row) in cells {
                view.source.prefetch(view.ahead(starts[0], index));
                let values = elements.map(|element| L::truncate(element.get::<C>(index).into()));
                workspace.sink(row.offset).set(first / GROUP, values);
            }
        });
    }

    pub(super) fn store_cells<C: Word, L: Word>(self, view: View, cells: &[(usize, Row)]) {
        let workspace = self.tile.workspace;
        self.for_each_group(&view, |first, starts| {
            let elements = starts.map(|start| view.sink.skip(start * size_of::<C>()).take(view.len * size_of::<C>()));
            for &(index, row) in cells {
                view.sink.prefetch(view.ahead(starts[0], index));
                let values: [L; GROUP] = workspace.source(row.offset).get(first / GROUP);
                // Backwards, so that a real lane overwrites the padding that shares its element.
                for at in (0..GROUP).rev() {
                    elements[at].set(index, C::truncate(values[at].into()));
                }
            }
        });
    }

    pub(super) fn copy<C: Word, L: Word>(self, to: View, from: View) {
        if let (Some(target), Some(source)) =
            (self.adjacent(&to, Place::Constant(0)), self.adjacent(&from, Place::Constant(0)))
        {
            return (0..to.len).for_each(|index| {
                let cells = from.source.skip((source + index * from.index_stride) * size_of::<C>());
                to.sink
                    .skip((target + index * to.index_stride) * size_of::<C>())
                    .copy(cells, self.count * size_of::<C>());
            });
        }
        self.for_each_group(&to, |first, targets| {
            let sources: [_; GROUP] =
                std::array::from_fn(|at| self.first_cell(&from, (first + at).min(self.count - 1)));
            for index in 0..to.len {
                to.sink.prefetch(to.ahead(targets[0], index));
                from.source.prefetch(from.ahead(sources[0], index));
                for (target, source) in targets.into_iter().zip(sources) {
                    let bits = from.read::<C, L>(source + index * from.index_stride);
                    to.sink.set(target + index * to.index_stride, C::truncate(bits));
                }
            }
        });
    }
}
