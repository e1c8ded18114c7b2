use xla_ffi::*;

#[handler]
fn f<T: Copy>(_x: &[T], _y: &mut [T]) {}

fn main() {}
