//! A function with only a `jvp`, one with only a `vjp`, and one with both, to second order.

use xla_ffi::{Float, Output, handler};

/// Running sums over all elements, and how many there are.
#[handler(vjp = cumsum_vjp)]
pub fn cumsum(x: &[f64], #[result(like = x)] y: &mut [f64], count: &mut i32, #[attr(default = 1.0)] gain: f64) {
    *count = x.len() as i32;
    accumulate(x.iter().zip(y), gain);
}

#[handler]
fn cumsum_vjp(d_y: &[f64], #[result(like = d_y)] d_x: &mut [f64], gain: f64) {
    accumulate(d_y.iter().zip(d_x).rev(), gain);
}

fn accumulate<'a>(pairs: impl Iterator<Item = (&'a f64, &'a mut f64)>, gain: f64) {
    let mut total = 0.0;
    for (x, y) in pairs {
        total += gain * x;
        *y = total;
    }
}

/// `exp(x + shift)`, with no derivative for the shift.
#[handler(signature = "(n),()->(n)", jvp = exp_jvp)]
pub fn exp<T: Float>(x: &[T], shift: &T, y: Output<'_, T>) {
    y.fill_with(|i| (x[i] + *shift).exp());
}

#[handler(signature = "(n),(n)->(n)")]
fn exp_jvp<T: Float>(y: &[T], d_x: &[T], d_y: Output<'_, T>) {
    d_y.fill_with(|i| y[i] * d_x[i]);
}

/// `a * x`
#[handler(signature = "(),()->()", jvp = scale_jvp, vjp = scale_vjp)]
pub fn scale(a: &f64, x: &f64, y: &mut f64) {
    *y = a * x;
}

#[handler(signature = "(),(),(),()->()")]
fn scale_jvp(a: &f64, x: &f64, d_a: &f64, d_x: &f64, d_y: &mut f64) {
    *d_y = d_a * x + a * d_x;
}

#[handler(signature = "(),(),()->(),()", jvp = scale_vjp_jvp)]
fn scale_vjp(a: &f64, x: &f64, d_y: &f64, d_a: &mut f64, d_x: &mut f64) {
    (*d_a, *d_x) = (d_y * x, d_y * a);
}

#[handler(signature = "(),(),(),(),(),()->(),()")]
fn scale_vjp_jvp(a: &f64, x: &f64, d_y: &f64, d_a: &f64, d_x: &f64, d_d_y: &f64, d_d_a: &mut f64, d_d_x: &mut f64) {
    (*d_d_a, *d_d_x) = (d_d_y * x + d_y * d_x, d_d_y * a + d_y * d_a);
}
