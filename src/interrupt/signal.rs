//! Python's handler of `SIGINT` only leaves a note for the main thread, which may be waiting for a call. So a handler
//! of this module stands in front of it, and wakes a thread that stops the calls if the host agrees. Python puts its
//! own back whenever a program sets a handler, as a notebook does for each cell, so every call looks.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, process, ptr, thread};

use super::{SIGNALS, running};
use crate::host;

struct Relay {
    /// Python's handler. No other is ever stood in front of, since it might call this module's in turn.
    next: libc::sighandler_t,
    wake: PipeWriter,
    /// A forked child has the pipe too, but its signals are its own.
    process: u32,
}

static RELAY: OnceLock<Option<Relay>> = OnceLock::new();

pub fn stand_in_front() {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the current one there.
    let mut action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &raw mut action);
        action
    };
    let current = action.sa_sigaction;
    if [libc::SIG_DFL, libc::SIG_IGN].contains(&current) || action.sa_flags & libc::SA_SIGINFO != 0 {
        return;
    }
    if RELAY.get_or_init(|| start(current).ok()).as_ref().is_some_and(|relay| relay.next == current) {
        action.sa_sigaction = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
        // SAFETY: `on_signal` does only what a signal handler may, and this library is never unloaded.
        unsafe { libc::sigaction(libc::SIGINT, &raw const action, ptr::null_mut()) };
    }
}

fn start(next: libc::sighandler_t) -> io::Result<Relay> {
    let (woken, wake) = io::pipe()?;
    // SAFETY: the descriptor is open. A full pipe must not block the handler.
    unsafe { libc::fcntl(wake.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) };
    thread::Builder::new().name("lanes-interrupt".into()).spawn(|| stop_calls(woken))?;
    Ok(Relay { next, wake, process: process::id() })
}

extern "C" fn on_signal(signal: c_int) {
    let Some(Some(relay)) = RELAY.get() else { return };
    SIGNALS.fetch_add(1, SeqCst);
    // SAFETY: `next` was installed as a handler without `SA_SIGINFO`, so it is a function of this type.
    unsafe { mem::transmute::<libc::sighandler_t, extern "C" fn(c_int)>(relay.next)(signal) };
    if relay.process == process::id() {
        // SAFETY: `write` may be called in a signal handler, the descriptor is never closed, and the byte is readable.
        unsafe { libc::write(relay.wake.as_raw_fd(), [0_u8].as_ptr().cast(), 1) };
    }
}

fn stop_calls(mut woken: PipeReader) {
    while woken.read_exact(&mut [0]).is_ok() {
        if host::ask(|host| (host.interrupts)()) == Some(true) {
            // The program may have caught the interrupt and begun another call by now.
            let signals = SIGNALS.load(SeqCst);
            lanes_cuda::stop_jobs_before(signals);
            running()
                .iter()
                .filter(|call| call.signals_before < signals)
                .for_each(|call| call.stop.store(true, SeqCst));
        }
    }
}
