//! Cholesky and LU factors, and triangular and tridiagonal systems.

use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{LltError, cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::lu::partial_pivoting::factor::{lu_in_place, lu_in_place_scratch};
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_unit_lower_triangular_in_place};
use faer::linalg::triangular_solve::{solve_unit_upper_triangular_in_place, solve_upper_triangular_in_place};
use faer::prelude::ReborrowMut;
use faer::{MatMut, Par};
use rustfft::num_traits::Float;
use serde::{Deserialize, Serialize};

use crate::dense::{Real, by_columns_mut, by_rows, by_rows_mut, dot, subtract, vectorized};
use crate::memory::{self, Result};

/// Up to this many columns, plain elimination is faster than faer's recursion into products.
const NARROW: usize = 32;

/// Of the lower triangle. Returns 0, or the place of the first pivot that is not positive, counted from 1.
pub fn cholesky<T: Real>(size: usize, a: &[T], factor: &mut [T]) -> Result<usize> {
    let mut scratch = memory::scratch(cholesky_in_place_scratch::<T>(size, Par::Seq, Default::default()))?;
    factor.copy_from_slice(a);
    let (matrix, stack) = (by_columns_mut(factor, [size; 2]), MemStack::new(&mut scratch));
    match cholesky_in_place(matrix, Default::default(), Par::Seq, stack, Default::default()) {
        Ok(_) => Ok(0),
        // faer refuses an infinite pivot, which LAPACK takes: it leaves its row out of the system.
        Err(_) if a.iter().step_by(size + 1).any(|&entry| entry == T::infinity()) => {
            factor.copy_from_slice(a);
            Ok(vectorized(
                #[inline(always)]
                || cholesky_by_columns(size, factor),
            ))
        }
        Err(LltError::NonPositivePivot { index }) => Ok(index + 1),
    }
}

#[inline(always)]
fn cholesky_by_columns<T: Real>(size: usize, a: &mut [T]) -> usize {
    for k in 0..size {
        let (done, rest) = a.split_at_mut(k * size);
        let column = &mut rest[k..size];
        for earlier in done.chunks_exact(size) {
            subtract(column, &earlier[k..], earlier[k]);
        }
        let root = Float::sqrt(column[0]);
        if root == T::zero() || Float::is_nan(root) {
            return k + 1;
        }
        let inverse = Float::recip(root);
        column.iter_mut().for_each(|entry| *entry *= inverse);
        column[0] = root;
    }
    0
}

/// Pivots count from 1. Returns 0, or the place of the first pivot that is zero, counted alike.
pub fn lu<T: Real>(shape: [usize; 2], a: &[T], factors: &mut [T], pivots: &mut [i32]) -> Result<usize> {
    if shape[1] > NARROW {
        factors.copy_from_slice(a);
        if lu_by_blocks(by_columns_mut(factors, shape), pivots)? {
            return Ok(0);
        }
    }
    factors.copy_from_slice(a);
    Ok(vectorized(
        #[inline(always)]
        || eliminate(shape[0], factors, pivots),
    ))
}

/// Returns whether it succeeded. faer divides by a pivot of zero, where LAPACK passes over it so that a determinant is
/// 0 and not NaN.
fn lu_by_blocks<T: Real>(mut a: MatMut<'_, T>, pivots: &mut [i32]) -> Result<bool> {
    let (mut order, mut places) = (memory::zeros::<usize>(a.nrows())?, memory::zeros(a.nrows())?);
    let room = lu_in_place_scratch::<usize, T>(a.nrows(), a.ncols(), Par::Seq, Default::default());
    let mut scratch = memory::scratch(room)?;
    lu_in_place(a.rb_mut(), &mut order, &mut places, Par::Seq, MemStack::new(&mut scratch), Default::default());
    as_swaps(&order, pivots)?;
    Ok((0..pivots.len()).all(|k| Float::is_normal(a[(k, k)])))
}

/// The exchanges, one for each row in turn, that put the rows in this order.
fn as_swaps(order: &[usize], pivots: &mut [i32]) -> Result {
    let (mut current, mut places) = (memory::collect(0..order.len())?, memory::collect(0..order.len())?);
    for (k, pivot) in pivots.iter_mut().enumerate() {
        let other = places[order[k]];
        current.swap(k, other);
        places[current[other]] = other;
        *pivot = other as i32 + 1;
    }
    Ok(())
}

#[inline(always)]
fn eliminate<T: Real>(rows: usize, a: &mut [T], pivots: &mut [i32]) -> usize {
    let mut first_zero = None;
    for (k, place) in pivots.iter_mut().enumerate() {
        let size = |row: usize| Float::abs(a[k * rows + row]);
        let best = (k + 1..rows).fold(k, |best, row| if size(row) > size(best) { row } else { best });
        *place = best as i32 + 1;
        a.chunks_exact_mut(rows).for_each(|column| column.swap(k, best));
        let (column, later) = a[k * rows..].split_at_mut(rows);
        if column[k] == T::zero() {
            first_zero.get_or_insert(k + 1);
            continue;
        }
        let inverse = Float::recip(column[k]);
        column[k + 1..].iter_mut().for_each(|entry| *entry *= inverse);
        for other in later.chunks_exact_mut(rows) {
            let factor = other[k];
            subtract(&mut other[k + 1..], &column[k + 1..], factor);
        }
    }
    first_zero.unwrap_or(0)
}

/// `a x = b` or `x a = b`, where `b` has so many rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Triangular {
    pub rows: usize,
    pub columns: usize,
    pub left: bool,
    pub lower: bool,
    pub transposed: bool,
    pub unit_diagonal: bool,
}

impl Triangular {
    /// The rows of `a`.
    pub fn size(self) -> usize {
        if self.left { self.rows } else { self.columns }
    }

    pub(crate) fn solve<T: Real>(self, a: &[T], b: &[T], x: &mut [T]) {
        x.copy_from_slice(b);
        // On the right, it is the transposed system on the left.
        let flips = self.transposed == self.left;
        if x.len() == self.size() {
            return self.substitute(a, flips, x);
        }
        let (a, x) = (by_rows(a, [self.size(); 2]), by_rows_mut(x, [self.rows, self.columns]));
        let (a, x) = (if flips { a.transpose() } else { a }, if self.left { x } else { x.transpose_mut() });
        match (self.lower != flips, self.unit_diagonal) {
            (true, false) => solve_lower_triangular_in_place(a, x, Par::Seq),
            (true, true) => solve_unit_lower_triangular_in_place(a, x, Par::Seq),
            (false, false) => solve_upper_triangular_in_place(a, x, Par::Seq),
            (false, true) => solve_unit_upper_triangular_in_place(a, x, Par::Seq),
        }
    }

    /// For one vector, faer's recursion into products costs several times the arithmetic.
    fn substitute<T: Real>(self, a: &[T], flips: bool, x: &mut [T]) {
        let size = x.len();
        vectorized(
            #[inline(always)]
            || {
                for step in 0..size {
                    let k = if self.lower != flips { step } else { size - 1 - step };
                    let (row, beside) = (&a[k * size..][..size], if self.lower { 0..k } else { k + 1..size });
                    let known = if flips { T::zero() } else { dot(&row[beside.clone()], &x[beside.clone()]) };
                    let entry = (x[k] - known) * if self.unit_diagonal { T::one() } else { Float::recip(row[k]) };
                    x[k] = entry;
                    if flips {
                        subtract(&mut x[beside.clone()], &row[beside], entry);
                    }
                }
            },
        );
    }
}

/// Gaussian elimination with row exchanges. Each diagonal has one entry for each row of `x`, which starts as the
/// right-hand side. Returns 0, or the place of the first pivot that is zero, counted from 1.
pub fn solve_tridiagonal<T: Real>([below, main, above]: [&[T]; 3], x: &mut [T]) -> Result<usize> {
    let (size, columns) = (main.len(), x.len() / main.len());
    // The three diagonals of the upper factor, row by row.
    let mut upper = memory::with_capacity(size)?;
    let mut row = [main[0], above[0], T::zero()];
    for k in 1..size {
        let mut next = [below[k], main[k], above[k]];
        let (earlier, later) = x[(k - 1) * columns..][..2 * columns].split_at_mut(columns);
        if Float::abs(row[0]) < Float::abs(next[0]) {
            std::mem::swap(&mut row, &mut next);
            earlier.swap_with_slice(later);
        }
        let factor = next[0] / row[0];
        later.iter_mut().zip(earlier).for_each(|(later, earlier)| *later -= factor * *earlier);
        upper.push(row);
        row = [next[1] - factor * row[1], next[2] - factor * row[2], T::zero()];
    }
    upper.push(row);
    for (k, row) in upper.iter().enumerate().rev() {
        let inverse = Float::recip(row[0]);
        for at in k * columns..(k + 1) * columns {
            let known = |step: usize| x.get(at + step * columns).map_or(T::zero(), |&solved| row[step] * solved);
            x[at] = (x[at] - known(2) - known(1)) * inverse;
        }
    }
    Ok(upper.iter().position(|row| row[0] == T::zero()).map_or(0, |k| k + 1))
}
