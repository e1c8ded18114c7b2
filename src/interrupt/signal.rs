//! Python's handler of `SIGINT` only leaves a note for the main thread, which may be waiting for a call. So a handler
//! of this module stands in front of it, and wakes a thread that stops the calls if the host agrees. Python puts its
//! own back whenever a program sets a handler, as a notebook does for each cell. So that thread looks now and then.
//! A look is a system call, too slow for each call of a handler.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use std::{mem, process, ptr, thread};

use super::{SIGNALS, running};
use crate::host;

/// Less than it takes to start a cell and then interrupt it.
const INTERVAL: Duration = Duration::from_millis(50);

struct Relay {
    wake: UnixStream,
    /// A forked child has the socket too, but its signals are its own.
    process: u32,
}

static RELAY: OnceLock<Option<Relay>> = OnceLock::new();
/// Python's handler. No other is ever stood in front of, since it might call this module's in turn.
static NEXT: OnceLock<libc::sighandler_t> = OnceLock::new();

pub fn keep_watch() {
    if RELAY.get().is_none() && RELAY.get_or_init(|| start().ok()).is_some() {
        stand_in_front();
    }
}

fn stand_in_front() {
    // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only writes the current one there.
    let mut action = unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(libc::SIGINT, ptr::null(), &raw mut action);
        action
    };
    let (current, mut replaced) = (action.sa_sigaction, action);
    let is_plain = ![libc::SIG_DFL, libc::SIG_IGN].contains(&current) && action.sa_flags & libc::SA_SIGINFO == 0;
    if !is_plain || *NEXT.get_or_init(|| current) != current {
        return;
    }
    action.sa_sigaction = on_signal as extern "C" fn(c_int) as libc::sighandler_t;
    // SAFETY: `on_signal` does only what a signal handler may, and this library is never unloaded.
    unsafe { libc::sigaction(libc::SIGINT, &raw const action, &raw mut replaced) };
    if ![current, action.sa_sigaction].contains(&replaced.sa_sigaction) {
        // SAFETY: another thread has just installed this action, and it is put back as it was.
        unsafe { libc::sigaction(libc::SIGINT, &raw const replaced, ptr::null_mut()) };
    }
}

fn start() -> io::Result<Relay> {
    let (woken, wake) = UnixStream::pair()?;
    // A full socket must not block the handler.
    wake.set_nonblocking(true)?;
    woken.set_read_timeout(Some(INTERVAL))?;
    thread::Builder::new().name("lanes-interrupt".into()).spawn(|| watch(woken))?;
    Ok(Relay { wake, process: process::id() })
}

extern "C" fn on_signal(signal: c_int) {
    let (Some(Some(relay)), Some(&next)) = (RELAY.get(), NEXT.get()) else { return };
    SIGNALS.fetch_add(1, SeqCst);
    // SAFETY: `next` was installed as a handler without `SA_SIGINFO`, so it is a function of this type.
    unsafe { mem::transmute::<libc::sighandler_t, extern "C" fn(c_int)>(next)(signal) };
    if relay.process == process::id() {
        // SAFETY: `write` may be called in a signal handler, the descriptor is never closed, and the byte is readable.
        unsafe { libc::write(relay.wake.as_raw_fd(), [0_u8].as_ptr().cast(), 1) };
    }
}

fn watch(mut woken: UnixStream) {
    loop {
        match woken.read_exact(&mut [0]).map_err(|error| error.kind()) {
            Ok(()) => stop_calls(),
            Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => stand_in_front(),
            Err(_) => return,
        }
    }
}

fn stop_calls() {
    if host::ask(|host| (host.interrupts)()) == Some(true) {
        // The program may have caught the interrupt and begun another call by now.
        let signals = SIGNALS.load(SeqCst);
        lanes_cuda::stop_jobs_before(signals);
        running().iter().filter(|call| call.signals_before < signals).for_each(|call| call.stop.store(true, SeqCst));
    }
}
