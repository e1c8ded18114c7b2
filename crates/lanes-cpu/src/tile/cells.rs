//! Moves many cells of each element at once.
//!
//! A buffer keeps an element's cells together, while rows and local arrays keep one cell of all elements together. So
//! this is a transposition, done in square blocks of whole vectors.

use std::array::from_fn;

use fearless_simd::dispatch;

use super::access::Lanes;
use super::arrays::View;
use super::transpose::{Lane, transpose};
use crate::memory::{Sink, Source, Word};
use crate::plan::{Place, WINDOW, Window};

/// The windows of one side of a transposition: where each starts in an element, and the offsets of its lines.
trait Lines: Copy {
    fn count(self) -> usize;
    fn window(self, number: usize) -> (usize, impl Fn(usize) -> usize);
}

impl Lines for &[Window] {
    fn count(self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn window(self, number: usize) -> (usize, impl Fn(usize) -> usize) {
        let window = &self[number];
        (window.first, |at: usize| window.rows[at].offset)
    }
}

/// All of a local array.
impl Lines for &View<'_> {
    fn count(self) -> usize {
        self.len.div_ceil(WINDOW)
    }

    #[inline(always)]
    fn window(self, number: usize) -> (usize, impl Fn(usize) -> usize) {
        let (first, stride) = ((number * WINDOW).min(self.len - WINDOW), self.index_stride * self.cell.bytes());
        (first, move |at: usize| (first + at) * stride)
    }
}

impl View<'_> {
    /// The CPU sees no stream in a transposition. As `index` runs, this cell sweeps the next group's elements.
    #[inline(always)]
    fn ahead(&self, first_cell: usize, index: usize) -> usize {
        first_cell + WINDOW * (self.row_stride + index)
    }
}

impl Lanes<'_> {
    pub(super) fn load_windows<C: Word, L: Lane>(self, view: &View, windows: &[Window]) {
        self.read_buffer::<C, L, L>(view, self.tile.workspace.sink(0), windows);
    }

    pub(super) fn store_windows<C: Word, L: Lane>(self, view: &View, windows: &[Window]) {
        self.write_buffer::<L, L, C>(view, self.tile.workspace.source(0), windows);
    }

    pub(super) fn copy<C: Word, L: Lane>(self, to: &View, from: &View) {
        let size = size_of::<C>();
        let start = |view: &View| self.adjacent(view, Place::Constant(0)).map(|cell| cell * size);
        match (start(to), start(from)) {
            (Some(target), Some(source)) => (0..to.len).for_each(|index| {
                let cells = from.source.skip(source + index * from.index_stride * size);
                to.sink.skip(target + index * to.index_stride * size).copy(cells, self.count * size);
            }),
            _ if to.len >= WINDOW && (to.index_stride, from.index_stride) == (1, 1) => {
                (0..self.count).for_each(|lane| {
                    let cells = from.source.skip(self.first_cell(from, lane) * size);
                    to.sink.skip(self.first_cell(to, lane) * size).copy(cells, to.len * size);
                })
            }
            (Some(target), None) if to.len >= WINDOW && from.index_stride == 1 => {
                self.read_buffer::<C, L, C>(from, to.sink.skip(target), to);
            }
            (None, Some(source)) if to.len >= WINDOW && to.index_stride == 1 => {
                self.write_buffer::<C, L, C>(to, from.source.skip(source), from);
            }
            _ => self.copy_one_by_one::<C>(to, from),
        }
    }

    /// Takes a few lanes at a time: so few that their cache lines stay, even if all fall into one set.
    fn copy_one_by_one<C: Word>(self, to: &View, from: &View) {
        for first in (0..self.count).step_by(WINDOW) {
            let (targets, sources) = (self.first_cells(to, first), self.first_cells(from, first));
            for index in 0..to.len {
                for (target, source) in targets.into_iter().zip(sources) {
                    let cell: C = from.source.get(source + index * from.index_stride);
                    to.sink.set(target + index * to.index_stride, cell);
                }
            }
        }
    }

    /// Those of a group of lanes. The last group repeats its last lane.
    #[inline(always)]
    fn first_cells(self, view: &View, first: usize) -> [usize; WINDOW] {
        from_fn(|at| self.first_cell(view, (first + at).min(self.count - 1)))
    }

    /// `to` starts at the first lane, and each of `lines` lies at its offset from there.
    fn read_buffer<A: Word, L: Lane, B: Word>(self, buffer: &View, to: Sink, lines: impl Lines) {
        dispatch!(self.tile.level.simd(), simd => for first in (0..self.count).step_by(WINDOW) {
            let (cells, to) = (self.first_cells(buffer, first), to.skip(first * size_of::<B>()));
            for (index, line) in (0..lines.count()).map(|number| lines.window(number)) {
                let read = |at: usize| {
                    buffer.source.prefetch(buffer.ahead(cells[0], index + at) * size_of::<A>());
                    buffer.source.read((cells[at] + index) * size_of::<A>())
                };
                match self.count - first {
                    WINDOW.. => transpose::<_, A, L, B>(simd, read, |at, values| to.write(line(at), values)),
                    left => for (lane, at) in (0..left).flat_map(|lane| (0..WINDOW).map(move |at| (lane, at))) {
                        to.skip(line(at)).set(lane, B::truncate(read(lane)[at].into()));
                    },
                }
            }
        });
    }

    /// The reverse of [`Self::read_buffer`].
    fn write_buffer<A: Word, L: Lane, B: Word>(self, buffer: &View, from: Source, lines: impl Lines) {
        dispatch!(self.tile.level.simd(), simd => for first in (0..self.count).step_by(WINDOW) {
            let (cells, from) = (self.first_cells(buffer, first), from.skip(first * size_of::<A>()));
            for (index, line) in (0..lines.count()).map(|number| lines.window(number)) {
                let write = |at: usize, values| {
                    buffer.sink.prefetch(buffer.ahead(cells[0], index + at) * size_of::<B>());
                    buffer.sink.write((cells[at] + index) * size_of::<B>(), values);
                };
                match self.count - first {
                    WINDOW.. => transpose::<_, A, L, B>(simd, |at| from.read(line(at)), write),
                    left => for lane in 0..left {
                        write(lane, from_fn(|at| B::truncate(from.skip(line(at)).get::<A>(lane).into())));
                    },
                }
            }
        });
    }
}
