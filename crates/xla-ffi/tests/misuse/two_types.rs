use xla_ffi::*;

#[handler]
fn f<A: Float, B: Float>(_x: &[A], _y: &mut [B]) {}

fn main() {}
