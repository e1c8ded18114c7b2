//! Handlers that do nothing, to measure what a call costs.

use xla_ffi::{Buffer, Output, handler};

#[handler]
fn nothing(_x: Buffer<'_, f32>, _y: Output<'_, f32>, _order: i64) {}

#[handler(signature = "(n)->(n)")]
fn nothing_with_signature(_x: Buffer<'_, f32>, _y: Output<'_, f32>, _order: i64) {}

xla_ffi::export!(nothing, nothing_with_signature);
