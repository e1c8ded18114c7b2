//! Products of two matrices.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatRef, Par};
use serde::{Deserialize, Serialize};

use crate::dense::{Entry, by_rows, by_rows_mut};
use crate::helpers::by_column_blocks;
use crate::memory::Result;
use crate::{Helpers, Method};

/// `rows` by `depth` times `depth` by `columns`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Product {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    /// For each factor, whether it is stored as its transpose.
    pub transposed: [bool; 2],
}

impl Product {
    pub(crate) fn factor<T>(self, side: usize, entries: &[T]) -> MatRef<'_, T> {
        let [rows, columns] = [[self.rows, self.depth], [self.depth, self.columns]][side];
        if self.transposed[side] {
            by_rows(entries, [columns, rows]).transpose()
        } else {
            by_rows(entries, [rows, columns])
        }
    }

    /// With helpers, the result is cut along its longer side.
    pub(crate) fn run<T: Entry>(self, a: &[T], b: &[T], c: &mut [T], helpers: Option<&dyn Helpers>) -> Result {
        let (a, b, c) = (self.factor(0, a), self.factor(1, b), by_rows_mut(c, [self.rows, self.columns]));
        let (a, b, c) =
            if self.rows >= self.columns { (b.transpose(), a.transpose(), c.transpose_mut()) } else { (a, b, c) };
        by_column_blocks(c, Method::Product(self).work(), helpers, |first, block| {
            let columns = b.subcols(first, block.ncols());
            matmul(block, Accum::Replace, a, columns, T::one(), Par::Seq);
            Ok(())
        })
    }
}
