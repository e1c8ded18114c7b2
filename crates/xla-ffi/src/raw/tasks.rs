//! Lends a borrowed closure to XLA's threads.
//!
//! # Soundness
//!
//! A scheduled task may start at any time, even after the handler has returned, so it owns a count of the [`Job`] and
//! reaches the closure only through a gate. `share` closes the gate, and waits for those who passed it, before the
//! borrow ends. Nothing between opening and closing can unwind.
//!
//! It never waits for a task that has not started. That would deadlock once every thread of the pool runs a handler.

use std::ffi::c_void;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, Thread};

use super::Runtime;
use crate::error::{catch_panic, lock};
use crate::{Error, Result};

type Work<'a> = dyn Fn() -> Result<()> + Sync + 'a;

/// The bit of [`Job::gate`] that says it is closed. The other bits count the threads inside.
const CLOSED: usize = 1 << (usize::BITS - 1);

/// Helpers usually finish within a few microseconds of the caller, which is less than a sleep and a wake-up cost.
const SPINS_BEFORE_SLEEP: usize = 2000;

struct Job {
    work: *const Work<'static>,
    gate: AtomicUsize,
    failure: Mutex<Option<Error>>,
    caller: Thread,
}

// SAFETY: `work` points to a `Sync` closure, and the other fields are `Send` and `Sync`.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

/// Runs `work` here, and on those of `helpers` scheduled tasks that start before it is done.
pub(crate) fn share(runtime: Runtime<'_>, helpers: usize, work: &Work<'_>) -> Result<()> {
    let job = Arc::new(Job {
        // SAFETY: this changes only the lifetime, which the gate enforces instead.
        work: unsafe { std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) },
        gate: AtomicUsize::new(0),
        failure: Mutex::new(None),
        caller: thread::current(),
    });
    for _ in 0..helpers {
        let count = Arc::into_raw(Arc::clone(&job));
        // SAFETY: `help` takes over this count, and may run on any thread at any time.
        if unsafe { runtime.schedule(help, count.cast_mut().cast()) }.is_err() {
            // SAFETY: a refused task never runs, so the count is still ours.
            drop(unsafe { Arc::from_raw(count) });
            break;
        }
    }
    let outcome = catch_panic(work);

    job.gate.fetch_or(CLOSED, Ordering::AcqRel);
    let mut spins = 0;
    while job.gate.load(Ordering::Acquire) != CLOSED {
        spins += 1;
        if spins < SPINS_BEFORE_SLEEP { std::hint::spin_loop() } else { thread::park() }
    }
    outcome.and(lock(&job.failure).take().map_or(Ok(()), Err))
}

/// # Safety
///
/// `job` must be a count of an `Arc<Job>`, given to this call alone.
unsafe extern "C" fn help(job: *mut c_void) {
    // SAFETY: the caller's word.
    let job = unsafe { Arc::from_raw(job.cast_const().cast::<Job>()) };
    let enter = |gate| (gate & CLOSED == 0).then_some(gate + 1);
    if job.gate.fetch_update(Ordering::AcqRel, Ordering::Acquire, enter).is_err() {
        return;
    }
    // SAFETY: we are inside the gate, so `share` has not returned and its borrow is alive.
    if let Err(error) = catch_panic(unsafe { &*job.work }) {
        lock(&job.failure).get_or_insert(error);
    }
    if job.gate.fetch_sub(1, Ordering::AcqRel) == CLOSED + 1 {
        job.caller.unpark();
    }
}
