use xla_ffi::{Float, Result, Scratch, handler};

/// Solves a tridiagonal system by Gaussian elimination with partial pivoting.
///
/// Row `i` reads `lower[i] x[i-1] + diag[i] x[i] + upper[i] x[i+1] = rhs[i]`, so
/// `lower[0]` and `upper[-1]` are ignored. A singular system gives infinities or NaN.
#[handler(signature = "(n),(n),(n),(n)->(n)", vjp = tridiagonal_solve_vjp)]
pub fn tridiagonal_solve<T: Float>(
    lower: &[T],
    diag: &[T],
    upper: &[T],
    rhs: &[T],
    x: &mut [T],
    scratch: &mut Scratch,
) -> Result<()> {
    solve(lower.get(1..).unwrap_or_default(), diag, upper, rhs, x, scratch)
}

/// With `A x = rhs`, the cotangent of `rhs` solves `Aᵀ d_rhs = d_x`, and that of `A` is `-d_rhs xᵀ`.
#[handler(signature = "(n),(n),(n),(n),(n)->(n),(n),(n),(n)")]
fn tridiagonal_solve_vjp<T: Float>(
    lower: &[T],
    diag: &[T],
    upper: &[T],
    x: &[T],
    d_x: &[T],
    d_lower: &mut [T],
    d_diag: &mut [T],
    d_upper: &mut [T],
    d_rhs: &mut [T],
    scratch: &mut Scratch,
) -> Result<()> {
    solve(upper, diag, lower.get(1..).unwrap_or_default(), d_x, d_rhs, scratch)?;
    for i in 0..x.len() {
        d_diag[i] = -d_rhs[i] * x[i];
        if i > 0 {
            d_lower[i] = -d_rhs[i] * x[i - 1];
            d_upper[i - 1] = -d_rhs[i - 1] * x[i];
        }
    }
    Ok(())
}

/// `below[i]` and `above[i]` are the entries next to `diag[i]`, under it and to its right.
fn solve<T: Float>(below: &[T], diag: &[T], above: &[T], rhs: &[T], x: &mut [T], scratch: &Scratch) -> Result<()> {
    let Some(last) = diag.len().checked_sub(1) else { return Ok(()) };
    // Each finished row, divided by its pivot. An exchange of rows fills in the second entry.
    let right_of_pivot = scratch.filled(last, [T::ZERO; 2])?;
    let above = |i| if i < last { above[i] } else { T::ZERO };

    // A row is its three entries from column `i` on, and its right-hand side.
    let mut row = [diag[0], above(0), T::ZERO, rhs[0]];
    for i in 0..last {
        let next = [below[i], diag[i + 1], above(i + 1), rhs[i + 1]];
        let (pivot, other) = if next[0].abs() > row[0].abs() { (next, row) } else { (row, next) };
        let scaled = pivot.map(|entry| entry / pivot[0]);
        (right_of_pivot[i], x[i]) = ([scaled[1], scaled[2]], scaled[3]);
        let eliminated = |column: usize| other[column] - other[0] * scaled[column];
        row = [eliminated(1), eliminated(2), T::ZERO, eliminated(3)];
    }

    x[last] = row[3] / row[0];
    let (mut next, mut after_next) = (x[last], T::ZERO);
    for (x, [first, second]) in x[..last].iter_mut().zip(right_of_pivot).rev() {
        *x = *x - *second * after_next - *first * next;
        (next, after_next) = (*x, next);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use xla_ffi::testing::Invocation;

    use super::*;

    #[test]
    fn a_zero_on_the_diagonal_is_pivoted_away() -> Result<()> {
        let results = Invocation::of::<tridiagonal_solve>()
            .operand(&[3], &[f64::NAN, 2., 1.])
            .operand(&[3], &[0., 1., 4.])
            .operand(&[3], &[1., 1., f64::NAN])
            .operand(&[2, 3], &[2., 7., 14., 0., 2., 0.])
            .run()?;
        assert_eq!(results[0].values::<f64>(), [1., 2., 3., 1., 0., 0.]);
        Ok(())
    }
}
