//! Eigenvalues and eigenvectors of a symmetric tridiagonal matrix, by implicit QL and QR steps.
//!
//! Jacobi's method would vectorise better, but the signs of eigenvectors depend on the path taken. This one makes the
//! choices that LAPACK makes (the end to work from, the shift, the signs of rotations), so that they come out the same.

use super::householder::scale_for;
use super::matrix::Matrix;
use crate::formula::Term;

const STEPS_PER_EIGENVALUE: usize = 30;

pub struct Tridiagonal<'a, 'f> {
    /// Ends up as the eigenvalues, ascending.
    pub main: &'a Matrix<'f>,
    pub beside: &'a Matrix<'f>,
    /// Every rotation is applied to these columns.
    pub vectors: &'a Matrix<'f>,
}

impl<'f> Tridiagonal<'_, 'f> {
    /// Gives `info`, which is not 0 if an entry is not finite or the steps run out.
    pub fn diagonalize(&self) -> Term<'f> {
        let (w, n) = (self.main.workspace, self.main.rows);
        let size_of = |vector: &Matrix<'f>| vector.sum(0, vector.rows, |i| vector.at(i).abs().into()).re;
        let size = size_of(self.main) + size_of(self.beside);
        let (shrink, grow) = scale_for(size);
        let rescale =
            |vector: &Matrix<'f>, factor| w.for_each(0, vector.rows, |i| vector.set(i, 0, vector.at(i) * factor));
        rescale(self.main, shrink);
        rescale(self.beside, shrink);

        // The block in hand runs from `near`, where it converges, to `far`. The next one begins at `next`.
        let [near, far, next] = [0; 3].map(|start| w.variable(w.index(start)));
        let steps_left = w.variable(w.index(STEPS_PER_EIGENVALUE * n).unless(size.is_nan(), 0));
        let is_open = || near.real().ne(far.real()) | next.real().lt(n.saturating_sub(1));
        w.repeat_while(&|| is_open() & steps_left.real().gt(0), &|| {
            steps_left.set(steps_left.real() - 1);
            let (first, is_spent) = (next.real(), near.real().eq(far.real()));
            let last = self.first_gap(first, w.index(n) - 1);
            let goes_up = self.main.at(last).abs().lt(self.main.at(first).abs());
            near.set_if(is_spent, goes_up.select(last, first));
            far.set_if(is_spent, goes_up.select(first, last));
            next.set_if(is_spent, last + 1);

            let (from, to) = (near.real(), self.first_gap(near.real(), far.real()));
            let (direction, length) = ((far.real() - from).max_s(-1).min_s(1), (to - from).max_s(from - to));
            w.when(length.eq(1), &|| self.solve_pair(from.min_s(to)));
            if n > 2 {
                w.when(length.gt(1), &|| self.step(from, to, direction));
            }
            near.set_if(length.le(1), to.unless(to.ne(far.real()), to + direction));
        });
        rescale(self.main, grow);
        self.sort();
        is_open().select(w.index(1), 0)
    }

    /// Going from one index to another, the first with a negligible link to the next, or else the last.
    fn first_gap(&self, from: Term<'f>, to: Term<'f>) -> Term<'f> {
        let w = self.main.workspace;
        let (low, high) = (from.min_s(to), from.max_s(to));
        let (lowest, highest) = (w.variable(high), w.variable(low));
        w.for_each(0, self.beside.rows, |i| {
            let link = self.beside.at(i);
            let (epsilon, tiny) = link.by_width((f64::from(f32::EPSILON), 1e-37), (f64::EPSILON, 1e-307));
            let bound = (self.main.at(i) * self.main.at(i + 1)).abs().fma(epsilon * epsilon / 4.0, tiny);
            let is_gap = (link * link).le(bound) & i.ge(low) & i.lt(high);
            lowest.set_if(is_gap, lowest.real().min_s(i));
            highest.set_if(is_gap, i + 1);
        });
        from.lt(to).select(lowest.real(), highest.real())
    }

    /// Diagonalises the two rows from `i`. The eigenvalue of larger magnitude comes first.
    fn solve_pair(&self, i: Term<'f>) {
        let (a, b, c) = (self.main.at(i), self.beside.at(i), self.main.at(i + 1));
        let (sum, difference, twice_b) = (a + c, a - c, b + b);
        let root = difference.fma(difference, twice_b * twice_b).sqrt();
        let with_sign_of = |x: Term<'f>| root.unless(x.lt(0.0), -root);
        let larger = (sum + with_sign_of(sum)) * 0.5;
        self.main.set(i, 0, larger);
        self.main.set(i + 1, 0, ((a / larger) * c - (b / larger) * b).unless(sum.eq(0.0), -larger));
        self.beside.set(i, 0, b.like(0.0));

        let lead = difference + with_sign_of(difference);
        let is_steep = lead.abs().gt(twice_b.abs());
        let slope = -is_steep.select(twice_b, lead) / is_steep.select(lead, twice_b);
        let major = 1.0 / slope.fma(slope, 1.0).sqrt();
        let (cos, sin) = (is_steep.select(slope * major, major), is_steep.select(major, slope * major));
        let turns = !(sum.lt(0.0) ^ difference.lt(0.0));
        self.rotate(i, i + 1, cos.unless(turns, -sin), sin.unless(turns, cos));
    }

    /// One implicit step with Wilkinson's shift, which chases a bulge from `far` to `near`.
    fn step(&self, near: Term<'f>, far: Term<'f>, direction: Term<'f>) {
        let (w, main, beside) = (self.main.workspace, self.main, self.beside);
        let link_after = |i: Term<'f>| i.min_s(i + direction);
        let link = beside.at(link_after(near));
        let tilt = (main.at(near + direction) - main.at(near)) / (link + link);
        let shifted = main.at(far) - main.at(near)
            + link / (tilt + Rotation::new(tilt.like(1.0), tilt).length.times_sign_of(tilt));
        let [sin, cos, lift, lead] =
            [link.like(1.0), link.like(1.0), link.like(0.0), shifted].map(|first| w.variable(first));
        w.for_each(0, (far - near) * direction, |count| {
            let behind = far - count * direction;
            let i = behind - direction;
            let link = beside.at(link_after(i));
            let (turn, kept) = (Rotation::new(lead.real(), sin.real() * link), cos.real() * link);
            // The first turn has no link behind it, and writes to one that the next overwrites.
            beside.set(link_after(behind.unless(count.eq(0), i)), 0, turn.length);
            let lowered = main.at(behind) - lift.real();
            let mixed = (main.at(i) - lowered).fma(turn.sin, turn.cos * (kept + kept));
            lift.set(turn.sin * mixed);
            main.set(behind, 0, lowered + lift.real());
            lead.set(turn.cos * mixed - kept);
            sin.set(turn.sin);
            cos.set(turn.cos);
            self.rotate(behind, i, turn.cos, turn.sin);
        });
        main.set(near, 0, main.at(near) - lift.real());
        beside.set(link_after(near), 0, lead.real());
    }

    fn rotate(&self, first: Term<'f>, second: Term<'f>, cos: Term<'f>, sin: Term<'f>) {
        self.main.workspace.for_each(0, self.vectors.rows, |row| {
            let (x, y) = (self.vectors.get(row, first).re, self.vectors.get(row, second).re);
            self.vectors.set(row, first, cos * x + sin * y);
            self.vectors.set(row, second, cos * y - sin * x);
        });
    }

    fn sort(&self) {
        let (w, n) = (self.main.workspace, self.main.rows);
        w.for_each(0, n, |i| {
            let (best, least) = (w.variable(i), w.variable(self.main.at(i)));
            w.for_each(i + 1, n, |j| {
                let is_less = self.main.at(j).lt(least.real());
                best.set_if(is_less, j);
                least.set_if(is_less, self.main.at(j));
            });
            self.main.swap_rows(i, best.real());
            self.vectors.transposed().swap_rows(i, best.real());
        });
    }
}

/// The plane rotation that takes `(x, y)` to `(length, 0)`. Its cosine is never negative.
struct Rotation<'f> {
    cos: Term<'f>,
    sin: Term<'f>,
    length: Term<'f>,
}

impl<'f> Rotation<'f> {
    fn new(x: Term<'f>, y: Term<'f>) -> Self {
        let (shrink, grow) = scale_for(x.abs() + y.abs());
        let (x, y) = (x * shrink, y * shrink);
        let length = x.fma(x, y * y).sqrt();
        let (length, is_nothing) = (length.unless(x.lt(0.0), -length), length.eq(0.0));
        let inverse = 1.0 / length;
        Self {
            cos: (x * inverse).unless(is_nothing, 1.0),
            sin: (y * inverse).unless(is_nothing, 0.0),
            length: length * grow,
        }
    }
}
