//! The plain C entry through which Python asks whether a program compiles, so that what is supported is known once.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::catch_unwind;

use lanes_compiler::ir::{self, Inst, Program};
use serde_json::{Value, json};

use super::programs;

/// A JSON object, `{"error"}` or what Python must know of the program, which lasts until this thread asks again.
///
/// # Safety
///
/// `text` points to `len` readable bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lanes_map_inspect(text: *const u8, len: usize, with_listing: bool) -> *const c_char {
    thread_local!(static REPLY: RefCell<CString> = RefCell::default());
    // SAFETY: the caller vouches for the bytes, and a null pointer is not read.
    let text = if text.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(text, len) } };
    let reply = catch_unwind(|| inspect(&String::from_utf8_lossy(text), with_listing))
        .unwrap_or_else(|_| json!({ "error": "the compiler panicked, which is a bug in jax-lanes" }));
    // JSON escapes every NUL.
    REPLY.set(CString::new(reply.to_string()).unwrap_or_default());
    REPLY.with_borrow(|reply| reply.as_ptr())
}

fn inspect(text: &str, with_listing: bool) -> Value {
    match programs::compile(text) {
        Ok(compiled) => json!({
            "can_escape": compiled.escapes,
            "diverges": compiled.diverges,
            "has_loop": has_loop(&compiled.program),
            "has_status": compiled.has_status(),
            "instructions": instructions(&compiled.program),
            "listing": with_listing.then(|| compiled.program.to_string()),
        }),
        Err(error) => json!({ "error": error.to_string() }),
    }
}

fn instructions(program: &Program) -> usize {
    let mut count = 0;
    ir::walk(&program.body, &mut |_| count += 1);
    count
}

fn has_loop(program: &Program) -> bool {
    let mut found = false;
    ir::walk(&program.body, &mut |inst| found |= matches!(inst, Inst::Loop(_)));
    found
}
