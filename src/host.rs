//! The functions of the Python process that a running call may ask for.
//!
//! They take Python's lock. All but `call_back` would swallow a `KeyboardInterrupt` on the main thread, so they are
//! only called from threads of this library's own.

#![allow(unsafe_code)]

use std::sync::{PoisonError, RwLock};

#[repr(C)]
pub struct Bytes {
    pub start: *mut u8,
    pub len: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Host {
    /// Whether Ctrl-C raises `KeyboardInterrupt`, and does not run a handler of the program's own.
    pub interrupts: extern "C" fn() -> bool,
    /// Shows that `done` of the `total` elements of call number `call` have finished, and whether more will.
    pub show_progress: extern "C" fn(call: u64, done: u64, total: u64, is_over: bool),
    /// Calls a user's callback, and tells whether it returned. The buffers are its operands, its results, and one for
    /// the message of an exception.
    pub call_back:
        unsafe extern "C" fn(handle: i64, index: u64, buffers: *const Bytes, operands: usize, results: usize) -> bool,
}

static HOST: RwLock<Option<Host>> = RwLock::new(None);

/// Sets the host. Null takes it away, and returns once none of its functions is running.
///
/// # Safety
///
/// `host` is null or points to a `Host`, whose functions can be called until it is taken away.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn lanes_map_set_host(host: *const Host) {
    // SAFETY: the caller vouches for the pointer.
    *HOST.write().unwrap_or_else(PoisonError::into_inner) = unsafe { host.as_ref() }.copied();
}

/// What `f` gives, if there is a host.
pub fn ask<T>(f: impl FnOnce(&Host) -> T) -> Option<T> {
    HOST.read().unwrap_or_else(PoisonError::into_inner).as_ref().map(f)
}
