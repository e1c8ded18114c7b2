use xla_ffi::*;

#[handler]
fn f(_y: &mut [f32], _n: u8, #[attr(axis_of = n)] _axis: usize) {}

fn main() {}
