//! The XLA FFI plugin behind `jax_lanes`.

mod choose;
mod cuda;
mod host;
mod info;
mod interrupt;
mod map;

xla_ffi::export!(
    choose::choose,
    choose::fail,
    choose::cuda::choose,
    choose::cuda::choose_in_graphs,
    choose::cuda::fail,
    info::cpu_info,
    map::cpu::map,
    map::cpu::fail,
    map::cuda::map,
    map::cuda::map_in_graphs
);
