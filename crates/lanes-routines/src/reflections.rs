//! QR factors in LAPACK's form. faer's own leave out dependent columns, so only its products serve here.

use faer::linalg::matmul::matmul;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, ColRef, MatMut, MatRef, Par};
use rustfft::num_traits::Float;

use crate::dense::{Real, by_columns, by_columns_mut, dot, subtract, vectorized};
use crate::memory::{self, Result};

/// How many reflections are applied together.
const PANEL: usize = 16;
/// To fewer columns than this they are applied one by one, and not as a product.
const WIDE: usize = 48;
/// But if they have this many rows, the product pays from a panel's worth of them on.
const TALL: usize = 128;

/// Some consecutive reflectors, as the whole columns that hold them.
#[derive(Clone, Copy)]
struct Panel<'a, T> {
    rows: usize,
    first: usize,
    columns: &'a [T],
    scales: &'a [T],
}

pub fn qr<T: Real>(rows: usize, a: &mut [T], scales: &mut [T]) -> Result {
    for (panel, scales) in scales.chunks_mut(PANEL).enumerate() {
        let (own, rest) = a[panel * PANEL * rows..].split_at_mut(scales.len() * rows);
        for (k, scale) in scales.iter_mut().enumerate() {
            let ((column, later), first) = (own[k * rows..].split_at_mut(rows), panel * PANEL + k);
            *scale = make_reflector(&mut column[first..]);
            Panel { rows, first, columns: column, scales: &[*scale] }.apply(true, later)?;
        }
        Panel { rows, first: panel * PANEL, columns: own, scales }.apply(true, rest)?;
    }
    Ok(())
}

pub fn form_q<T: Real>(rows: usize, reflectors: &[T], scales: &[T], q: &mut [T]) -> Result {
    q.fill(T::zero());
    q.chunks_mut(rows).enumerate().for_each(|(k, column)| column[k] = T::one());
    panels(rows, reflectors, scales).rev().try_for_each(|panel| panel.apply(false, &mut q[panel.first * rows..]))
}

/// Multiplies columns by `q`, or by its transpose.
pub fn apply_q<T: Real>(rows: usize, reflectors: &[T], scales: &[T], transposed: bool, target: &mut [T]) -> Result {
    let (mut panels, apply) = (panels(rows, reflectors, scales), |panel: Panel<T>| panel.apply(transposed, target));
    if transposed { panels.try_for_each(apply) } else { panels.rev().try_for_each(apply) }
}

fn panels<'a, T>(rows: usize, reflectors: &'a [T], scales: &'a [T]) -> impl DoubleEndedIterator<Item = Panel<'a, T>> {
    scales.chunks(PANEL).enumerate().map(move |(panel, scales)| {
        let first = panel * PANEL;
        Panel { rows, first, columns: &reflectors[first * rows..][..scales.len() * rows], scales }
    })
}

/// Leaves what the column becomes on top, and the reflector's tail beneath. Returns its scale.
fn make_reflector<T: Real>(column: &mut [T]) -> T {
    let (head, tail) = (column[0], ColRef::from_slice(&column[1..]).norm_l2());
    if tail == T::zero() {
        return T::zero();
    }
    let length = -Float::copysign(Float::hypot(head, tail), head);
    let shrink = Float::recip(head - length);
    column.iter_mut().for_each(|entry| *entry *= shrink);
    column[0] = length;
    (length - head) / length
}

impl<T: Real> Panel<'_, T> {
    /// Multiplies whole columns by the product of the reflections, or by its transpose.
    fn apply(self, transposed: bool, target: &mut [T]) -> Result {
        let (count, columns) = (self.scales.len(), target.len() / self.rows);
        if count > 1 && columns >= if self.rows >= TALL { PANEL } else { WIDE } {
            return self
                .apply_as_product(transposed, by_columns_mut(target, [self.rows, columns]).get_mut(self.first.., ..));
        }
        vectorized(
            #[inline(always)]
            || {
                for step in 0..count {
                    let k = if transposed { step } else { count - 1 - step };
                    let tail = &self.columns[k * self.rows..][self.first + k + 1..self.rows];
                    for column in target.chunks_exact_mut(self.rows) {
                        let (head, rest) = column[self.first + k..].split_at_mut(1);
                        let weight = self.scales[k] * (head[0] + dot(tail, rest));
                        head[0] -= weight;
                        subtract(rest, tail, weight);
                    }
                }
            },
        );
        Ok(())
    }

    /// As `I - V T Vᵀ`.
    fn apply_as_product(self, transposed: bool, mut target: MatMut<'_, T>) -> Result {
        let count = self.scales.len();
        let stored = by_columns(self.columns, [self.rows, count]).get(self.first.., ..);
        let mut v = memory::matrix([stored.nrows(), count], |_, _| T::zero())?;
        v.copy_from(stored);
        for k in 0..count {
            v.col_as_slice_mut(k)[..k].fill(T::zero());
            v[(k, k)] = T::one();
        }
        let product = |a: MatRef<'_, T>, b: MatRef<'_, T>| {
            let mut c = memory::matrix([a.nrows(), b.ncols()], |_, _| T::zero())?;
            matmul(c.as_mut(), Accum::Replace, a, b, T::one(), Par::Seq);
            Ok(c)
        };
        let (overlaps, mut t) = (product(v.transpose(), v.as_ref())?, memory::matrix([count; 2], |_, _| T::zero())?);
        for (k, &scale) in self.scales.iter().enumerate() {
            for row in 0..k {
                t[(row, k)] = -scale * (row..k).fold(T::zero(), |sum, j| sum + t[(row, j)] * overlaps[(j, k)]);
            }
            t[(k, k)] = scale;
        }
        let weights = product(v.transpose(), target.rb())?;
        let weights = product(if transposed { t.transpose() } else { t.as_ref() }, weights.as_ref())?;
        matmul(target.rb_mut(), Accum::Add, v.as_ref(), weights.as_ref(), -T::one(), Par::Seq);
        Ok(())
    }
}
