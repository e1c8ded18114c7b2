use xla_ffi::*;

#[handler]
fn f(_y: &mut [f32], #[attr(default = 300)] _order: u8) {}

fn main() {}
