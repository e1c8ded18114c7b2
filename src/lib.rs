//! The XLA FFI plugin behind `jax_lanes`.

mod choose;
mod info;
mod map;

xla_ffi::export!(choose::choose, choose::fail, info::cpu_info, map::cpu::map);
