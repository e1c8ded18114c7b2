//! Eigenvalues and eigenvectors of a symmetric matrix.

use faer::dyn_stack::MemStack;
use faer::linalg::evd::tridiag::{tridiag_in_place, tridiag_in_place_scratch};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::householder::{
    apply_block_householder_sequence_on_the_left_in_place_scratch as reflect_scratch,
    apply_block_householder_sequence_on_the_left_in_place_with_conj as reflect,
};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::{ColMut, Conj, Mat, MatRef, Par};

use super::tridiagonal::diagonalize;
use super::{DIVIDED, is_decomposition, normalize};
use crate::dense::{Real, by_columns, by_columns_mut};
use crate::memory::{self, Result};

/// `vectors` is empty if none are wanted.
pub fn eigen<T: Real>(lower: bool, a: &[T], values: &mut [T], vectors: &mut [T]) -> Result<bool> {
    let size = values.len();
    let a = if lower { by_columns(a, [size; 2]) } else { by_columns(a, [size; 2]).transpose() };
    let mut a = memory::matrix([size; 2], |i, j| a[(i.max(j), i.min(j))])?;
    let Some(scale) = normalize(a.as_mut()) else { return Ok(false) };
    let divides = size >= DIVIDED && !vectors.is_empty();
    let converged = divides && divide_and_conquer(a.as_ref(), values, vectors)? || iterate(a, values, vectors)?;
    values.iter_mut().for_each(|value| *value *= scale);
    Ok(converged)
}

fn divide_and_conquer<T: Real>(a: MatRef<'_, T>, values: &mut [T], vectors: &mut [T]) -> Result<bool> {
    let room = self_adjoint_evd_scratch::<T>(a.nrows(), ComputeEigenvectors::Yes, Par::Seq, Default::default());
    let (s, mut u) = (ColMut::from_slice_mut(values).as_diagonal_mut(), by_columns_mut(vectors, [a.nrows(); 2]));
    let mut scratch = memory::scratch(room)?;
    let outcome = self_adjoint_evd(a, s, Some(u.as_mut()), Par::Seq, MemStack::new(&mut scratch), Default::default());
    Ok(outcome.is_ok() && is_decomposition(a, values, [u.as_ref(); 2])?)
}

fn iterate<T: Real>(mut a: Mat<T>, values: &mut [T], vectors: &mut [T]) -> Result<bool> {
    let (size, links) = (values.len(), values.len() - 1);
    let block = recommended_block_size::<T>(size, size);
    let room = tridiag_in_place_scratch::<T>(size, Par::Seq, Default::default());
    let mut scratch = memory::scratch(room.or(reflect_scratch::<T>(links, block, size)))?;
    let (mut factors, stack) = (memory::matrix([block, links], |_, _| T::zero())?, MemStack::new(&mut scratch));
    tridiag_in_place(a.as_mut(), factors.as_mut(), Par::Seq, stack, Default::default());

    let mut beside = memory::collect((0..links).map(|k| a[(k + 1, k)]))?;
    values.iter_mut().enumerate().for_each(|(k, value)| *value = a[(k, k)]);
    vectors.fill(T::zero());
    vectors.iter_mut().step_by(size + 1).for_each(|entry| *entry = T::one());
    let converged = diagonalize(values, &mut beside, vectors);
    if !vectors.is_empty() {
        let turned = by_columns_mut(vectors, [size; 2]).get_mut(1.., ..);
        reflect(a.get(1.., ..links), factors.as_ref(), Conj::No, turned, Par::Seq, stack);
    }
    Ok(converged)
}
