//! One matrix, laid out once to multiply the vectors of many elements.
//!
//! A library's product would pack the matrix again on each call, and round differently for one vector than for
//! several. Here each entry is the same chain of multiply-adds, whichever vectors happen to go together.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use pulp::{Arch, Simd, WithSimd};

use crate::dense::Real;
use crate::helpers::{BLOCKED_SPEED, for_each_part, part_size};
use crate::memory::Result;
use crate::real_lanes::Lanes;
use crate::{Helpers, Precision, Product, VectorWidth};

/// A sum starts afresh after so many terms, which keeps a long one accurate.
const TERMS: usize = 256;
/// The most vectors that go through a panel together.
const ROWS: usize = 6;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// `depth` by `columns`, cut into panels of a few vectors' width, each contiguous and padded with zeros.
pub struct PackedMatrix {
    arch: Arch,
    precision: Precision,
    depth: usize,
    columns: usize,
    panel_width: usize,
    panels: Vec<CacheLine>,
}

impl PackedMatrix {
    /// Packs the right factor of a product. `None` if there is no memory for it.
    pub fn new(product: Product, precision: Precision, entries: &[u8], width: VectorWidth) -> Option<Self> {
        let arch = width.arch();
        let (vector_bytes, panel_vectors) = arch.dispatch(Geometry);
        let (Product { depth, columns, .. }, lanes) = (product, vector_bytes / precision.bytes());
        let bytes = depth * columns.next_multiple_of(lanes) * precision.bytes();
        let panels = bytemuck::allocation::try_zeroed_vec(bytes.div_ceil(size_of::<CacheLine>())).ok()?;
        let mut packed = Self { arch, precision, depth, columns, panel_width: lanes * panel_vectors, panels };
        match precision {
            Precision::Single => packed.fill::<f32>(product, cast_slice(entries), lanes),
            Precision::Double => packed.fill::<f64>(product, cast_slice(entries), lanes),
        }
        Some(packed)
    }

    fn fill<T: Real>(&mut self, product: Product, entries: &[T], lanes: usize) {
        let mut panels = cast_slice_mut::<_, T>(&mut self.panels);
        for first in (0..self.columns).step_by(self.panel_width) {
            let width = self.panel_width.min(self.columns - first);
            let padded = width.next_multiple_of(lanes);
            let panel = panels.split_off_mut(..self.depth * padded).expect("there is room for every panel");
            for (k, row) in panel.chunks_exact_mut(padded).enumerate() {
                if product.transposed[1] {
                    let column = entries[first * self.depth + k..].iter().step_by(self.depth);
                    row[..width].iter_mut().zip(column).for_each(|(place, entry)| *place = *entry);
                } else {
                    row[..width].copy_from_slice(&entries[k * self.columns + first..][..width]);
                }
            }
        }
    }

    /// Sets each result, of `columns` entries, to its vector, of `depth`, times the matrix.
    pub fn multiply(&self, vectors: &[&[u8]], results: &mut [&mut [u8]], helpers: &dyn Helpers) -> Result {
        let work = (vectors.len() * self.depth) as f64 * self.columns as f64 / BLOCKED_SPEED;
        let size = if helpers.are_present() { part_size(vectors.len(), work, ROWS) } else { usize::MAX };
        for_each_part(helpers, vectors.chunks(size).zip(results.chunks_mut(size)), |_, (vectors, results)| {
            self.arch.dispatch(Multiply { matrix: self, vectors, results });
            Ok(())
        })
    }
}

/// The vectors across a panel and the rows that go through it together, whose sums nearly fill the registers. A block
/// that fills them all has a sum spilled, which halves the speed.
const fn block<S: Simd>() -> (usize, usize) {
    if S::REGISTER_COUNT >= 32 { (4, ROWS) } else { (2, ROWS) }
}

struct Geometry;

impl WithSimd for Geometry {
    type Output = (usize, usize);

    fn with_simd<S: Simd>(self, _: S) -> Self::Output {
        (size_of::<S::f64s>(), block::<S>().0)
    }
}

struct Multiply<'a, 'b> {
    matrix: &'a PackedMatrix,
    vectors: &'a [&'a [u8]],
    results: &'a mut [&'b mut [u8]],
}

impl WithSimd for Multiply<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) {
        match self.matrix.precision {
            Precision::Single => self.panels::<S, f32>(simd),
            Precision::Double => self.panels::<S, f64>(simd),
        }
    }
}

impl Multiply<'_, '_> {
    #[inline(always)]
    fn panels<S: Simd, T: Lanes<S>>(self, simd: S) {
        let PackedMatrix { depth, columns, panel_width, .. } = *self.matrix;
        let (mut panels, lanes) =
            (cast_slice::<_, T::Vector<S>>(&self.matrix.panels), size_of::<T::Vector<S>>() / size_of::<T>());
        let mut first = 0;
        // Few vectors go through several panels at once, so that each sum need not wait for its own last term.
        macro_rules! side_by_side {
            ($($rows:literal by $across:literal in $count:literal),*) => {$(
                if const { $across == block::<S>().0 } && self.vectors.len() == $rows {
                    while first + $count * panel_width <= columns {
                        let panels = panels.split_off(..$count * depth * $across).expect("every panel is there");
                        let (vectors, results) = (self.vectors, &mut *self.results);
                        Block::<S, T, $rows, $across, $count> { panels, vectors, results, first }.run(simd);
                        first += $count * panel_width;
                    }
                }
            )*};
        }
        side_by_side!(1 by 2 in 4, 1 by 2 in 2, 2 by 2 in 2, 1 by 4 in 2);
        for first in (first..columns).step_by(panel_width) {
            let across = panel_width.min(columns - first).div_ceil(lanes);
            let panels = panels.split_off(..depth * across).expect("every panel is there");
            let (mut vectors, mut results) = (self.vectors, &mut *self.results);
            while !vectors.is_empty() {
                // Even blocks, since a last one of a single row would wait for its own sums.
                let (left, most) = (vectors.len(), block::<S>().1);
                let rows = if left > most && left < 2 * most { left.div_ceil(2) } else { left.min(most) };
                let (vectors, results) =
                    vectors.split_off(..rows).zip(results.split_off_mut(..rows)).expect("a result for each");
                macro_rules! blocks {
                    ($($rows:literal: $($across:literal)*;)*) => {
                        match (rows, across) {
                            $($(($rows, $across) if const { $across <= block::<S>().0 && $rows <= block::<S>().1 } => {
                                Block::<S, T, $rows, $across, 1> { panels, vectors, results, first }.run(simd)
                            })*)*
                            _ => unreachable!("no block is that large"),
                        }
                    };
                }
                blocks!(1: 1 2 3 4; 2: 1 2 3 4; 3: 1 2 3 4; 4: 1 2 3 4; 5: 1 2 3 4; 6: 1 2 3 4;);
            }
        }
    }
}

/// Some vectors times some panels, whose first column is `first`.
struct Block<'a, 'b, S: Simd, T: Lanes<S>, const HIGH: usize, const ACROSS: usize, const PANELS: usize> {
    panels: &'a [T::Vector<S>],
    vectors: &'a [&'a [u8]],
    results: &'a mut [&'b mut [u8]],
    first: usize,
}

impl<S: Simd, T: Lanes<S>, const HIGH: usize, const ACROSS: usize, const PANELS: usize>
    Block<'_, '_, S, T, HIGH, ACROSS, PANELS>
{
    #[inline(always)]
    fn run(self, simd: S) {
        let zeros = [[[T::Vector::<S>::zeroed(); ACROSS]; PANELS]; HIGH];
        let (mut totals, all_lines) = (zeros, self.panels.as_chunks::<ACROSS>().0);
        let depth = all_lines.len() / PANELS;
        for start in (0..depth).step_by(TERMS) {
            let count = TERMS.min(depth - start);
            let mut entries: [&[T]; HIGH] = [&[]; HIGH];
            for (entries, vector) in entries.iter_mut().zip(&self.vectors[..HIGH]) {
                *entries = &cast_slice(vector)[start..][..count];
            }
            let mut lines: [&[_]; PANELS] = [&[]; PANELS];
            for (panel, lines) in lines.iter_mut().enumerate() {
                *lines = &all_lines[panel * depth + start..][..count];
            }
            let mut sums = zeros;
            for k in 0..count {
                for row in 0..HIGH {
                    let entry = T::splat(simd, entries[row][k]);
                    for (sums, lines) in sums[row].iter_mut().zip(lines) {
                        for vector in 0..ACROSS {
                            sums[vector] = T::fused(simd, [entry, lines[k][vector]], sums[vector]);
                        }
                    }
                }
            }
            let sums = sums.as_flattened().as_flattened();
            for (total, sum) in totals.as_flattened_mut().as_flattened_mut().iter_mut().zip(sums) {
                *total = T::sum(simd, *total, *sum);
            }
        }
        for (result, totals) in self.results.iter_mut().zip(&totals) {
            let (result, totals) = (&mut result[self.first * size_of::<T>()..], cast_slice::<_, u8>(totals));
            match result.get_mut(..totals.len()) {
                Some(whole) => whole.copy_from_slice(totals),
                None => result.copy_from_slice(&totals[..result.len()]),
            }
        }
    }
}
