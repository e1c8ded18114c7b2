use xla_ffi::*;

#[handler]
fn f(_x: &'static [f32], _y: &mut [f32]) {}

fn main() {}
