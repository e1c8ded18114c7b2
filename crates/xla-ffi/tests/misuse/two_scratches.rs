use xla_ffi::*;

#[handler]
fn f(_y: &mut [f32], _first: &mut Scratch, _second: &mut Scratch) {}

fn main() {}
