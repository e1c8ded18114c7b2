//! One function of a list and an option, with only a `jvp` and with only a `vjp`.

use xla_ffi::handler;

/// The square of each array, times the weight if there is one.
#[handler(jvp = squares_jvp)]
fn with_jvp(xs: Vec<&[f64]>, weight: Option<&f64>, #[result(like = xs)] ys: Vec<&mut [f64]>) {
    squares(&xs, weight, ys);
}

#[handler(vjp = squares_vjp)]
fn with_vjp(xs: Vec<&[f64]>, weight: Option<&f64>, #[result(like = xs)] ys: Vec<&mut [f64]>) {
    squares(&xs, weight, ys);
}

fn squares(xs: &[&[f64]], weight: Option<&f64>, ys: Vec<&mut [f64]>) {
    for (x, y) in xs.concat().into_iter().zip(ys.into_iter().flatten()) {
        *y = weight.unwrap_or(&1.0) * x * x;
    }
}

#[handler]
fn squares_jvp(
    xs: Vec<&[f64]>,
    weight: Option<&f64>,
    d_xs: Vec<&[f64]>,
    d_weight: Option<&f64>,
    #[result(like = xs)] d_ys: Vec<&mut [f64]>,
) {
    for ((x, d_x), d_y) in xs.concat().into_iter().zip(d_xs.concat()).zip(d_ys.into_iter().flatten()) {
        *d_y = 2.0 * weight.unwrap_or(&1.0) * x * d_x + d_weight.unwrap_or(&0.0) * x * x;
    }
}

#[handler]
fn squares_vjp(
    xs: Vec<&[f64]>,
    weight: Option<&f64>,
    d_ys: Vec<&[f64]>,
    #[result(like = xs)] d_xs: Vec<&mut [f64]>,
    #[result(like = weight)] d_weight: Option<&mut f64>,
) {
    let mut total = 0.0;
    for ((x, d_y), d_x) in xs.concat().into_iter().zip(d_ys.concat()).zip(d_xs.into_iter().flatten()) {
        *d_x = 2.0 * weight.unwrap_or(&1.0) * x * d_y;
        total += x * x * d_y;
    }
    if let Some(d_weight) = d_weight {
        *d_weight = total;
    }
}

xla_ffi::export!(with_jvp, with_vjp);
