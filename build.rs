//! Does nothing unless the feature `check-headers` is on, so installing needs no header, C compiler or libclang.

#[cfg(feature = "check-headers")]
#[path = "xla_headers/check.rs"]
mod check;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "check-headers")]
    check::run();
}
