use xla_ffi::*;

#[handler]
fn f(_: &[f32], _y: &mut [f32]) {}

fn main() {}
