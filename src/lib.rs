//! The XLA FFI plugin behind `jax_lanes`.
