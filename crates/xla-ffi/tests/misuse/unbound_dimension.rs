use xla_ffi::*;

#[handler(signature = "(n)->(m)")]
fn f(_x: &[f32], _y: &mut [f32]) {}

fn main() {}
