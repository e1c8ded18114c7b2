use xla_ffi::{Buffer, Float, handler};

/// The lower triangular `factor` with `factor @ factor.T == a`.
///
/// Only the lower triangle of `a` is read. As in JAX, the factor of a matrix that is not
/// positive definite is NaN.
#[handler(signature = "(n,n)->(n,n)")]
pub fn cholesky<T: Float>(a: Buffer<'_, T>, factor: &mut [T]) {
    let (n, a) = (a.dims()[0], a.as_slice());
    for i in 0..n {
        for j in 0..=i {
            let known: T = factor[i * n..][..j].iter().zip(&factor[j * n..][..j]).map(|(&l, &r)| l * r).sum();
            let rest = a[i * n + j] - known;
            if j < i {
                factor[i * n + j] = rest / factor[j * n + j];
            } else if rest > T::ZERO {
                factor[i * n + i] = rest.sqrt();
            } else {
                factor.chunks_mut(n).enumerate().for_each(|(i, row)| row[..=i].fill(T::NAN));
                return;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use xla_ffi::testing::Invocation;

    use super::*;

    #[test]
    fn only_the_indefinite_matrix_of_a_batch_is_nan() -> xla_ffi::Result<()> {
        let results = Invocation::of::<cholesky>().operand(&[2, 2, 2], &[4_f32, 2., 2., 5., 1., 2., 2., 1.]).run()?;
        let (good, bad) = results[0].values::<f32>().split_at(4);
        assert_eq!(good, [2., 0., 1., 2.]);
        assert_eq!(bad.iter().map(|x| x.is_nan()).collect::<Vec<_>>(), [true, false, true, true]);
        Ok(())
    }
}
