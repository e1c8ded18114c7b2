use xla_ffi::*;

#[handler]
fn f(_name: String, _y: &mut [f32]) {}

fn main() {}
