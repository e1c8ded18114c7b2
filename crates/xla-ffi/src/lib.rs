//! Write a JAX operation as one plain Rust function.

#[cfg(not(target_pointer_width = "64"))]
compile_error!("XLA runs on 64-bit targets only");

mod attribute;
mod buffer;
mod call;
pub mod check;
pub mod cuda;
mod definition;
mod dtype;
mod error;
mod export;
mod info;
mod output;
mod parameter;
mod pool;
mod raw;
mod scratch;
pub mod shape;
mod state;

pub use attribute::{Attribute, Attributes, IntList, Scalar};
pub use buffer::{AnyBuffer, Buffer};
pub use definition::Handler;
pub use dtype::{DType, Element, Float, Integer, Number};
pub use error::{Code, Error, Result, Status};
pub use info::{BufferInfo, MaybeBuffer};
pub use output::{AnyOutput, InPlace, Output};
pub use pool::Pool;
pub use scratch::Scratch;
pub use state::{Instantiate, State};
pub use xla_ffi_macros::{Enum, handler};

/// What the macros expand to. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::attribute::{AttributeType, Value};
    pub use crate::call::Call;
    pub use crate::definition::*;
    pub use crate::export::{Export, Library};
    pub use crate::parameter::{Cpu, Cuda, Outcome, Parameter};
    pub use crate::raw::entry::Entry;
}
