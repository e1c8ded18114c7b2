//! The plain C entry through which Python asks whether a program compiles, so that what is supported is known once.

#![allow(unsafe_code)]

use std::panic::catch_unwind;

use lanes_compiler::ir::{self, Inst, Program};
use serde_json::{Value, json};

use super::programs;

/// Calls `receive` once with a JSON object: `{"error"}`, or what Python must know of the program.
///
/// # Safety
///
/// `text` points to `len` readable bytes. `receive` must not keep the pointer that it is given.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lanes_map_inspect(
    text: *const u8,
    len: usize,
    with_listing: bool,
    receive: extern "C" fn(reply: *const u8, len: usize),
) {
    // SAFETY: the caller vouches for the bytes, and a null pointer is not read.
    let text = if text.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(text, len) } };
    let reply = catch_unwind(|| inspect(&String::from_utf8_lossy(text), with_listing))
        .unwrap_or_else(|_| json!({ "error": "the compiler panicked, which is a bug in jax-lanes" }))
        .to_string();
    receive(reply.as_ptr(), reply.len());
}

fn inspect(text: &str, with_listing: bool) -> Value {
    match programs::compile(text) {
        Ok(compiled) => json!({
            "can_escape": compiled.escapes,
            "diverges": compiled.diverges,
            "has_loop": has_loop(&compiled.program),
            "has_status": compiled.has_status(),
            "listing": with_listing.then(|| compiled.program.to_string()),
        }),
        Err(error) => json!({ "error": error.to_string() }),
    }
}

fn has_loop(program: &Program) -> bool {
    let mut found = false;
    ir::walk(&program.body, &mut |inst| found |= matches!(inst, Inst::Loop(_)));
    found
}
