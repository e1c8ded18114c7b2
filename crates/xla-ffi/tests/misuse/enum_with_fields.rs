use xla_ffi::*;

#[derive(Enum)]
enum Mode {
    Clip(f32),
}

fn main() {}
