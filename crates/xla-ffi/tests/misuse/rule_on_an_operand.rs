use xla_ffi::*;

#[handler]
fn f(_x: &[f32], #[result(like = x)] _y: &[f32]) {}

fn main() {}
