//! The Schur form of a real 2 by 2 matrix, as LAPACK's `lanv2` chooses it.

use rustfft::num_traits::Float;

use crate::dense::Real;
use crate::entry::{length, real};

/// Gives the rotated block, by rows, and the rotation's cosine and sine. With real eigenvalues the block is upper
/// triangular. With complex ones its diagonal entries are equal, and the others have opposite signs.
pub fn standardize<R: Real>(block @ [a, b, c, d]: [R; 4]) -> ([R; 4], [R; 2]) {
    let (zero, one, half) = (R::zero(), R::one(), real::<R>(0.5));
    let are_opposite = b.is_sign_negative() != c.is_sign_negative();
    if c == zero || b != zero && a - d == zero && are_opposite {
        return (block, [one, zero]);
    }
    if b == zero {
        return ([d, -c, zero, a], [zero, one]);
    }
    let (gap, larger, smaller) = ((a - d) * half, b.magnitude().max(c.magnitude()), b.magnitude().min(c.magnitude()));
    let (smaller, unit) = (if are_opposite { -smaller } else { smaller }, gap.magnitude().max(larger));
    let discriminant = gap / unit * gap + larger / unit * smaller;
    if discriminant >= real::<R>(4.0) * R::epsilon() {
        let offset = gap + (Float::sqrt(unit) * Float::sqrt(discriminant)).copysign(gap);
        let radius = length(c, offset);
        return ([d + offset, b - c, zero, d - larger / offset * smaller], [offset / radius, c / radius]);
    }
    // The values are complex or nearly equal, which is easier to tell once the diagonal entries are equal.
    let (sum, radius) = (b + c, length(b + c, a - d));
    let cos = Float::sqrt(half * (one + sum.magnitude() / radius));
    let sin = -((a - d) / radius * half / cos) * one.copysign(sum);
    let rotate = |x: R, y: R| (x * cos + y * sin, y * cos - x * sin);
    let ((a, b), (c, d)) = (rotate(a, b), rotate(c, d));
    let ((a, c), (b, d)) = (rotate(a, c), rotate(b, d));
    let mean = (a + d) * half;
    if c == zero || b != zero && b.is_sign_negative() != c.is_sign_negative() {
        return ([mean, b, c, mean], [cos, sin]);
    }
    let (above, below) = (Float::sqrt(b.magnitude()), Float::sqrt(c.magnitude()));
    let (offset, radius) = ((above * below).copysign(c), Float::sqrt((b + c).magnitude()));
    let (x, y) = (above / radius, below / radius);
    ([mean + offset, b - c, zero, mean - offset], [cos * x - sin * y, cos * y + sin * x])
}
