//! The singular value decomposition.

use faer::dyn_stack::MemStack;
use faer::linalg::svd::{ComputeSvdVectors, SvdParams, svd, svd_scratch};
use faer::{Auto, ColMut, MatMut, MatRef, Par};

use super::{DIVIDED, is_decomposition, normalize};
use crate::dense::{Real, by_columns, by_columns_mut, by_rows, by_rows_mut};
use crate::memory::{self, Result};
use crate::reflections;

/// The left and the right singular vectors, as columns, if they are wanted.
type Sides<'a, T> = Option<[MatMut<'a, T>; 2]>;

/// The sizes of `u` and `vt` say how many vectors are wanted. A wide matrix is worked on as its transpose.
pub fn singular<T: Real>(shape: [usize; 2], a: &[T], values: &mut [T], u: &mut [T], vt: &mut [T]) -> Result<bool> {
    let [rows, columns] = shape;
    // faer's vectorised paths want the columns of `v` contiguous.
    let (mut copy, mut v) = (memory::zeros(a.len())?, memory::zeros(vt.len())?);
    let converged = if rows >= columns {
        copy.copy_from_slice(a);
        of_tall(shape, &mut copy, values, [u, &mut v])?
    } else {
        by_columns_mut(&mut copy, [columns, rows]).copy_from(by_rows(a, [columns, rows]));
        of_tall([columns, rows], &mut copy, values, [&mut v, u])?
    };
    let right = [columns, vt.len() / columns];
    by_rows_mut(vt, right).copy_from(by_columns(&v, right));
    Ok(converged)
}

fn of_tall<T: Real>(shape: [usize; 2], a: &mut [T], values: &mut [T], [u, v]: [&mut [T]; 2]) -> Result<bool> {
    let ([rows, columns], count) = (shape, u.len() / shape[0]);
    let Some(scale) = normalize(by_columns_mut(a, shape)) else { return Ok(false) };
    u.fill(T::zero());
    // As in LAPACK, a matrix this tall is first reduced to a triangle. faer would do so by a QR factorisation that takes
    // a nearly dependent column for dependent, with a tolerance that grows with the rows.
    let converged = if 6 * rows > 11 * columns {
        let mut scales = memory::zeros(columns)?;
        reflections::qr(rows, a, &mut scales)?;
        let r = memory::matrix([columns; 2], |i, j| if i <= j { a[j * rows + i] } else { T::zero() })?;
        (columns..count).for_each(|k| u[k * rows + k] = T::one());
        let sides = (count > 0)
            .then(|| [by_columns_mut(u, [rows, count]).get_mut(..columns, ..columns), by_columns_mut(v, [columns; 2])]);
        let converged = decompose(r.as_ref(), values, sides)?;
        reflections::apply_q(rows, a, &scales, false, u)?;
        converged
    } else {
        let sides = (count > 0).then(|| [by_columns_mut(u, [rows, count]), by_columns_mut(v, [columns; 2])]);
        decompose(by_columns(a, shape), values, sides)?
    };
    values.iter_mut().for_each(|value| *value *= scale);
    Ok(converged)
}

fn decompose<T: Real>(a: MatRef<'_, T>, values: &mut [T], mut sides: Sides<'_, T>) -> Result<bool> {
    if let Some([u, v]) = sides.as_mut().filter(|_| values.len() >= DIVIDED)
        && by_faer(a, values, Some([u.as_mut(), v.as_mut()]), DIVIDED)?
        && is_decomposition(a, values, [u.as_ref(), v.as_ref()])?
    {
        return Ok(true);
    }
    by_faer(a, values, sides, usize::MAX)
}

/// Below the threshold, faer takes QR steps.
fn by_faer<T: Real>(a: MatRef<'_, T>, values: &mut [T], sides: Sides<'_, T>, threshold: usize) -> Result<bool> {
    let params = SvdParams { recursion_threshold: threshold, qr_ratio_threshold: f64::INFINITY, ..Auto::<T>::auto() };
    let wanted = match &sides {
        None => ComputeSvdVectors::No,
        Some([u, _]) if u.ncols() == u.nrows() => ComputeSvdVectors::Full,
        Some(_) => ComputeSvdVectors::Thin,
    };
    let mut scratch = memory::scratch(svd_scratch::<T>(a.nrows(), a.ncols(), wanted, wanted, Par::Seq, params.into()))?;
    let (s, (u, v)) = (ColMut::from_slice_mut(values).as_diagonal_mut(), sides.map(<(_, _)>::from).unzip());
    Ok(svd(a, s, u, v, Par::Seq, MemStack::new(&mut scratch), params.into()).is_ok())
}
