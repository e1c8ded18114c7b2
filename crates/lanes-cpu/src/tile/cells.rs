//! Moves many cells of each element at once.
//!
//! A buffer keeps an element's cells together, while rows keep one cell of all elements together. So
//! this is a transposition, done in square blocks of whole vectors.

use std::array::from_fn;

use fearless_simd::dispatch;

use super::access::Lanes;
use super::arrays::View;
use super::transpose::{Lane, transpose};
use crate::memory::Word;
use crate::plan::{WINDOW, Window};

impl View<'_> {
    /// The CPU sees no stream in a transposition. As `index` runs, this cell sweeps the next group's elements.
    #[inline(always)]
    fn ahead(&self, first_cell: usize, index: usize) -> usize {
        first_cell + WINDOW * (self.row_stride + index)
    }
}

impl Lanes<'_> {
    /// Those of a group of lanes. The last group repeats its last lane.
    #[inline(always)]
    fn first_cells(self, view: &View, first: usize) -> [usize; WINDOW] {
        from_fn(|at| self.first_cell(view, (first + at).min(self.count - 1)))
    }

    pub(super) fn load_windows<C: Word, L: Lane>(self, buffer: &View, windows: &[Window]) {
        dispatch!(self.tile.level.simd(), simd => for first in (0..self.count).step_by(WINDOW) {
            let (cells, to) = (self.first_cells(buffer, first), self.tile.workspace.sink(first * size_of::<L>()));
            for &Window { first: index, ref rows } in windows {
                let read = |at: usize| {
                    buffer.source.prefetch(buffer.ahead(cells[0], index + at) * size_of::<C>());
                    buffer.source.read((cells[at] + index) * size_of::<C>())
                };
                match self.count - first {
                    WINDOW.. => transpose::<_, C, L, L>(simd, read, |at, values| to.write(rows[at].offset, values)),
                    left => for (lane, at) in (0..left).flat_map(|lane| (0..WINDOW).map(move |at| (lane, at))) {
                        to.skip(rows[at].offset).set(lane, L::truncate(read(lane)[at].into()));
                    },
                }
            }
        });
    }

    pub(super) fn store_windows<C: Word, L: Lane>(self, buffer: &View, windows: &[Window]) {
        dispatch!(self.tile.level.simd(), simd => for first in (0..self.count).step_by(WINDOW) {
            let (cells, from) = (self.first_cells(buffer, first), self.tile.workspace.source(first * size_of::<L>()));
            for &Window { first: index, ref rows } in windows {
                let write = |at: usize, values| {
                    buffer.sink.prefetch(buffer.ahead(cells[0], index + at) * size_of::<C>());
                    buffer.sink.write((cells[at] + index) * size_of::<C>(), values);
                };
                match self.count - first {
                    WINDOW.. => transpose::<_, L, L, C>(simd, |at| from.read(rows[at].offset), write),
                    left => for lane in 0..left {
                        write(lane, from_fn(|at| C::truncate(from.skip(rows[at].offset).get::<L>(lane).into())));
                    },
                }
            }
        });
    }
}
