//! Reflections `I - τ v vᴴ`, stored as LAPACK has them: `v` lies below the diagonal, its leading 1 left out.

use super::entry::Entry;
use super::matrix::Matrix;
use crate::formula::Term;

/// A power of two that takes a magnitude to about 1, and its inverse. Both are normal.
pub fn scale_for(magnitude: Term) -> (Term, Term) {
    let limit = magnitude.by_width(1e37, 1e307);
    let binade = (magnitude.max(1.0 / limit).min(limit).bits() & magnitude.like(f64::INFINITY).bits()).as_float();
    ((binade.like(2.0).bits() + binade.like(0.5).bits() - binade.bits()).as_float(), binade)
}

/// `larfg`: reflects column `k`, from the diagonal down, onto a real diagonal entry. Gives `τ`.
fn make_reflection<'f>(a: &Matrix<'f>, k: Term<'f>) -> Entry<'f> {
    let (w, head) = (a.workspace, a.get(k, k));
    let tail = w.variable(head.imaginary().abs());
    w.for_each(k + 1, a.rows, |i| tail.set(tail.real() + a.get(i, k).size()));
    // A GPU keeps subnormal numbers, whose inverses overflow.
    let is_done = tail.real().lt(head.re.by_width(f32::MIN_POSITIVE.into(), f64::MIN_POSITIVE));
    let (shrink, grow) = scale_for(tail.real() + head.re.abs());
    let square = a.sum(k, a.rows, |i| a.get(i, k).scaled(shrink).abs_squared().into()).re;
    let image = -(square.sqrt() * grow).times_sign_of(head.re);
    let inverse = (head - image.into()).recip().unless(is_done, image.like(1.0));
    w.for_each(k + 1, a.rows, |i| a.update(i, k, |entry| entry * inverse));
    a.set(k, k, image.unless(is_done, head.re));
    let gap = Entry::from(image) - head;
    Entry { re: gap.re / image, im: gap.im.map(|im| im / image) }.unless(is_done, image.like(0.0))
}

/// Applies reflection `k` of `a` to the columns of `c`, from `first` on.
fn reflect<'f>(a: &Matrix<'f>, k: Term<'f>, tau: Entry<'f>, c: &Matrix<'f>, first: Term<'f>) {
    let w = a.workspace;
    w.for_each(first, c.columns, |j| {
        let along = tau * (c.get(k, j) + c.sum(k + 1, c.rows, |i| a.get(i, k).conj() * c.get(i, j)));
        c.update(k, j, |entry| entry - along);
        w.for_each(k + 1, c.rows, |i| c.update(i, j, |entry| entry - a.get(i, k) * along));
    });
}

/// Clears column `k` below the diagonal, and reflects the columns after it alike. Gives `τ`.
pub fn qr_step<'f>(a: &Matrix<'f>, k: Term<'f>) -> Entry<'f> {
    let tau = make_reflection(a, k);
    reflect(a, k, tau.conj(), a, k + 1);
    tau
}

/// `geqrf`: the factors `τ`.
pub fn qr<'f>(a: &Matrix<'f>) -> Matrix<'f> {
    let taus = a.vector(a.dtype, a.rows.min(a.columns));
    a.workspace.for_each(0, taus.rows, |k| taus.set(k, 0, qr_step(a, k)));
    taus
}

/// `orgqr`: the first columns of the product of the reflections.
pub fn form_q<'f>(a: &Matrix<'f>, taus: &Matrix<'f>) -> Matrix<'f> {
    let (w, q) = (a.workspace, a.diagonal(a.dtype, [a.rows, a.columns], 1));
    w.for_each(0, taus.rows, |step| {
        let k = w.index(taus.rows) - 1 - step;
        reflect(a, k, taus.get(k, 0), &q, k);
    });
    q
}

/// `ormqr` from the left: multiplies `c` by the product of the reflections, or by its adjoint.
pub fn apply_q<'f>(a: &Matrix<'f>, taus: &Matrix<'f>, c: &Matrix<'f>, adjoint: bool) {
    let w = a.workspace;
    w.for_each(0, taus.rows, |step| {
        let k = if adjoint { step } else { w.index(taus.rows) - 1 - step };
        reflect(a, k, if adjoint { taus.get(k, 0).conj() } else { taus.get(k, 0) }, c, w.index(0));
    });
}

/// `sytrd` on the lower triangle: the diagonal, the one beside it, and the factors `τ`.
pub fn tridiagonalize<'f>(a: &Matrix<'f>) -> [Matrix<'f>; 3] {
    let (w, n, steps) = (a.workspace, a.rows, a.rows.saturating_sub(1));
    let (main, beside) = (a.vector(a.dtype.real(), n), a.vector(a.dtype.real(), steps));
    let (taus, pull) = (a.vector(a.dtype, steps), a.vector(a.dtype, n));
    let hermitian = |i: Term<'f>, j: Term<'f>| {
        let entry = a.get(i.max_s(j), i.min_s(j));
        entry.unless(i.lt(j), entry.conj()).unless(i.eq(j), entry.re)
    };
    w.for_each(0, steps, |k| {
        let tau = make_reflection(&a.without_first_row(), k);
        taus.set(k, 0, tau);
        beside.set(k, 0, a.get(k + 1, k).re);
        let v = |i: Term<'f>| a.get(i, k).unless(i.eq(k + 1), tau.re.like(1.0));
        w.for_each(k + 1, n, |i| pull.set(i, 0, tau * a.sum(k + 1, n, |j| hermitian(i, j) * v(j))));
        let overlap = (tau * a.sum(k + 1, n, |i| pull.get(i, 0).conj() * v(i))).scaled(tau.re.like(0.5));
        w.for_each(k + 1, n, |i| pull.update(i, 0, |entry| entry - overlap * v(i)));
        w.for_each(k + 1, n, |i| {
            let change = |j| v(i) * pull.get(j, 0).conj() + pull.get(i, 0) * v(j).conj();
            w.for_each(k + 1, i + 1, |j| a.update(i, j, |entry| entry - change(j)));
        });
    });
    w.for_each(0, n, |i| main.set(i, 0, a.get(i, i).re));
    [main, beside, taus]
}
