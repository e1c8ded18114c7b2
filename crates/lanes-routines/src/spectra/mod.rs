//! Eigenvalues of symmetric matrices, and singular values. Each function says whether it converged.
//!
//! faer's divide and conquer is the fast way to the vectors of a large matrix, but it gives up on some graded matrices
//! and gets some repeated values wrong. So its answer is checked, and a QR iteration takes over if it fails.

mod eigen;
mod singular;
mod tridiagonal;

pub use eigen::eigen;
pub use singular::singular;

use faer::linalg::matmul::matmul;
use faer::{Accum, ColMut, ColRef, MatMut, MatRef, Par};
use rustfft::num_traits::Float;

use crate::dense::Real;
use crate::memory::{self, Result};

/// From this side on, faer divides and conquers.
const DIVIDED: usize = 128;

/// Divides a matrix by a power of two near its largest entry, so that no square overflows, and gives that power. `None`
/// if an entry is not finite, on which an iteration would run to its limit.
fn normalize<T: Real>(a: MatMut<'_, T>) -> Option<T> {
    let largest = a.as_ref().is_all_finite().then(|| a.norm_max())?;
    let scale =
        if Float::is_normal(largest) { Float::exp2(Float::floor(Float::log2(largest)) - T::one()) } else { T::one() };
    let scale = Float::max(scale, T::min_positive_value());
    a.col_iter_mut().flat_map(ColMut::iter_mut).for_each(|entry| *entry /= scale);
    Some(scale)
}

/// Whether `a v = u diag(values)` and both have orthonormal columns, as far as one vector can tell. This is Freivalds'
/// check, which takes quadratic time.
fn is_decomposition<T: Real>(a: MatRef<'_, T>, values: &[T], [u, v]: [MatRef<'_, T>; 2]) -> Result<bool> {
    let times = |matrix: MatRef<'_, T>, x: &[T]| {
        let mut y = memory::zeros(matrix.nrows())?;
        matmul(ColMut::from_slice_mut(&mut y), Accum::Replace, matrix, ColRef::from_slice(x), T::one(), Par::Seq);
        Ok(y)
    };
    // Entries between 1 and 2 in magnitude, with no pattern that a matrix is likely to share.
    let entry = |k: usize| {
        let number = (k * k) as f64 * std::f64::consts::SQRT_2 % 2.0 - 1.0;
        T::from_f64(number + number.signum()).expect("it is a small number")
    };
    let (size, u) = (values.len(), u.get(.., ..values.len()));
    let x = memory::collect((0..size).map(entry))?;
    let (ux, vx) = (times(u, &x)?, times(v, &x)?);
    let stretched = memory::collect(x.iter().zip(values).map(|(&x, &value)| x * value))?;
    // Sound results miss by about a third of this at most, on matrices of 128 to 1,000 rows.
    let tolerance = (32.0 + 4.0 * (size as f64).sqrt()) * T::epsilon().into() * ColRef::from_slice(&x).norm_l2().into();
    let agree = |a: &[T], b: &[T], unit: T| {
        a.iter().zip(b).map(|(&a, &b)| (a - b).into().powi(2)).sum::<f64>().sqrt() <= tolerance * unit.into()
    };
    Ok(agree(&times(u.transpose(), &ux)?, &x, T::one())
        && agree(&times(v.transpose(), &vx)?, &x, T::one())
        && agree(&times(a, &vx)?, &times(u, &stretched)?, ColRef::from_slice(values).norm_max()))
}
