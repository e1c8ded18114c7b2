use xla_ffi::*;

#[handler]
fn f(_x: &[f32], #[result(like = z)] _y: &mut [f32]) {}

fn main() {}
