//! Raw bindings to `xla/ffi/api/c_api.h`, the C API through which XLA calls native code.
//!
//! The bindings are generated ahead of time, so building needs neither the header nor libclang. Nothing is linked:
//! XLA hands each handler a table of functions, [`XLA_FFI_Api`]. The header, which ships in jaxlib, documents every
//! item. To write a handler, use the safe `xla-ffi` crate.
//!
//! ```
//! use xla_ffi_sys::*;
//!
//! let buffer = XLA_FFI_Buffer {
//!     struct_size: XLA_FFI_Buffer_STRUCT_SIZE as usize,
//!     dtype: XLA_FFI_DataType_F32,
//!     ..Default::default()
//! };
//! assert_eq!(buffer.struct_size, size_of::<XLA_FFI_Buffer>());
//! ```
#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

#[rustfmt::skip]
mod bindings;

pub use bindings::*;
