use xla_ffi::*;

#[handler(signature = "()->()", vjp = g)]
fn f(_x: &f32, _y: &mut f32) {}

#[handler(signature = "()->()")]
fn g(_cotangent: &f32, _d_x: &mut f32) {}

fn main() {}
