//! Write a JAX operation as one plain Rust function.
//!
//! ```
//! use xla_ffi::{Float, Result, handler};
//!
//! /// Divides each row by its root mean square.
//! #[handler(signature = "(n)->(n)")]
//! fn rms_norm<T: Float>(x: &[T], y: &mut [T], #[attr(default = 1e-6)] eps: f64) -> Result<()> {
//!     xla_ffi::ensure!(eps >= 0.0, "eps must not be negative, got {eps}");
//!     let mean_square = x.iter().map(|&x| x * x).sum::<T>() / T::from_f64(x.len() as f64);
//!     let scale = (mean_square + T::from_f64(eps)).sqrt().recip();
//!     y.iter_mut().zip(x).for_each(|(y, &x)| *y = x * scale);
//!     Ok(())
//! }
//!
//! xla_ffi::export!(rms_norm);
//! ```
//!
//! Built as a `cdylib`, this is a plugin: `jax_lanes.load(path).rms_norm(x, eps=0.0)` works under `jit`, `vmap` and
//! sharding. The library checks shapes, splits and broadcasts the batch, dispatches on the dtype, and runs the elements
//! on XLA's threads.
//!
//! | To | See |
//! |---|---|
//! | declare parameters, results and derivatives | [`handler`] |
//! | report a failure | [`Error`], [`ensure!`] |
//! | check whole buffers by hand | [`check`], [`shape`] |
//! | use threads, temporary memory or compile-time state | [`Pool`], [`Scratch`], [`Instantiate`] |
//! | run on a GPU | [`cuda`] |
//! | test without Python | [`testing`] |
//!
//! Safe code stays sound whatever buffers it is called with: aliased, uninitialised, null, misaligned, or holding bytes
//! that are no `bool`. A panic becomes a Python exception, provided that the plugin keeps `panic = "unwind"`.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("XLA runs on 64-bit targets only");

#[cfg(test)]
extern crate self as xla_ffi;

mod attribute;
mod batch;
mod buffer;
mod call;
pub mod check;
mod const_slices;
mod constant;
pub mod cuda;
mod definition;
mod dtype;
mod element;
mod error;
mod export;
mod info;
mod inputs;
mod manifest;
mod number;
mod output;
mod parameter;
mod pool;
mod raw;
mod rules;
mod scalar;
mod scratch;
pub mod shape;
mod signature;
mod state;
pub mod testing;
mod value;
mod verify;

pub use attribute::{Attribute, Attributes, IntList};
pub use buffer::{AnyBuffer, Buffer};
pub use definition::Handler;
pub use dtype::DType;
pub use error::{Code, Error, Result, Status};
pub use info::{BufferInfo, MaybeBuffer};
pub use inputs::Inputs;
pub use number::{Element, Float, Integer, Number};
pub use output::{AnyOutput, InPlace, Output};
pub use pool::Pool;
pub use scalar::Scalar;
pub use scratch::Scratch;
pub use state::{Instantiate, State};
pub use xla_ffi_macros::Enum;
#[doc = include_str!("handler.md")]
pub use xla_ffi_macros::handler;

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::attribute::AttributeType;
    pub use crate::call::Call;
    pub use crate::definition::{Definition, DtypeRule, Param, ShapeRule, Variant};
    pub use crate::element::ElementParameter;
    pub use crate::export::{Export, Library, Reply, Text};
    pub use crate::parameter::{Cpu, Cuda, Outcome, Parameter};
    pub use crate::raw::entry::Entry;
    pub use crate::raw::{Platform, Side};
    pub use crate::rules::Shapes;
    pub use crate::signature::{Dim, Signature};
    pub use crate::value::Value;
}
