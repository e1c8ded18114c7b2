//! Products of two matrices.

use faer::linalg::matmul::matmul;
use faer::{Accum, MatRef, Par};
use serde::{Deserialize, Serialize};

use crate::dense::{Real, by_rows, by_rows_mut};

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

    pub(crate) fn run<T: Real>(self, a: &[T], b: &[T], c: &mut [T]) {
        let c = by_rows_mut(c, [self.rows, self.columns]);
        matmul(c, Accum::Replace, self.factor(0, a), self.factor(1, b), T::one(), Par::Seq);
    }
}
