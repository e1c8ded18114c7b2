//! Eigenvalues of symmetric matrices, and singular values. Each function says whether it converged.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::{ColMut, Mat, Par};
use rustfft::num_traits::Float;

use crate::dense::{Real, by_columns, by_columns_mut, by_rows_mut};

pub fn eigen<T: Real>(lower: bool, a: &[T], values: &mut [T], vectors: Option<&mut [T]>) -> bool {
    let size = values.len();
    let a = if lower { by_columns(a, [size; 2]) } else { by_columns(a, [size; 2]).transpose() };
    let Some((a, scale)) = normalized(Mat::from_fn(size, size, |i, j| a[(i.max(j), i.min(j))])) else { return false };
    let wanted = if vectors.is_some() { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let mut memory = MemBuffer::new(self_adjoint_evd_scratch::<T>(size, wanted, Par::Seq, Default::default()));
    let u = vectors.map(|entries| by_columns_mut(entries, [size; 2]));
    let (s, stack) = (ColMut::from_slice_mut(values).as_diagonal_mut(), MemStack::new(&mut memory));
    let outcome = self_adjoint_evd(a.as_ref(), s, u, Par::Seq, stack, Default::default());
    values.iter_mut().for_each(|value| *value *= scale);
    outcome.is_ok()
}

/// The sizes of `u` and `vt` say how many vectors are wanted.
pub fn singular<T: Real>(shape: [usize; 2], a: &[T], values: &mut [T], u: &mut [T], vt: &mut [T]) -> bool {
    let Some((a, scale)) = normalized(by_columns(a, shape).to_owned()) else { return false };
    let wants = |len: usize, entries: usize| match entries / len {
        0 => ComputeSvdVectors::No,
        count if count == len => ComputeSvdVectors::Full,
        _ => ComputeSvdVectors::Thin,
    };
    let [left, right] = [(shape[0], u.len()), (shape[1], vt.len())].map(|(len, entries)| [len, entries / len]);
    let room = svd_scratch::<T>(
        shape[0],
        shape[1],
        wants(shape[0], u.len()),
        wants(shape[1], vt.len()),
        Par::Seq,
        Default::default(),
    );
    // For a tall matrix, faer takes the vectors past the last singular value to start with zeros.
    u.fill(T::zero());
    // faer's vectorised paths want the columns of `v` contiguous.
    let mut v = (right[1] > 0).then(|| Mat::zeros(right[0], right[1]));
    let outcome = svd(
        a.as_ref(),
        ColMut::from_slice_mut(values).as_diagonal_mut(),
        (left[1] > 0).then(|| by_columns_mut(u, left)),
        v.as_mut().map(Mat::as_mut),
        Par::Seq,
        MemStack::new(&mut MemBuffer::new(room)),
        Default::default(),
    );
    values.iter_mut().for_each(|value| *value *= scale);
    v.into_iter().for_each(|v| by_rows_mut(vt, right).copy_from(v));
    outcome.is_ok()
}

/// The matrix over a power of two near its largest entry, so that no square overflows, and that power. `None` if an
/// entry is not finite, on which the iteration would run to its limit.
fn normalized<T: Real>(mut a: Mat<T>) -> Option<(Mat<T>, T)> {
    let largest = a.as_ref().is_all_finite().then(|| a.norm_max())?;
    let scale =
        if Float::is_normal(largest) { Float::exp2(Float::floor(Float::log2(largest)) - T::one()) } else { T::one() };
    let scale = Float::max(scale, T::min_positive_value());
    a.col_iter_mut().flat_map(ColMut::iter_mut).for_each(|entry| *entry /= scale);
    Some((a, scale))
}
