use xla_ffi::*;

#[handler(signatur = "(n)->(n)")]
fn f(_x: &[f32], _y: &mut [f32]) {}

fn main() {}
