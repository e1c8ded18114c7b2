use xla_ffi::*;

#[handler(platform = "cuda")]
fn f(_x: &[f32], _y: cuda::DeviceOutput<'_>) {}

fn main() {}
