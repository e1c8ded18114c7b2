//! Lets Ctrl-C stop the calls that are running. On Windows it takes effect only when they have ended.

#[cfg(unix)]
mod signal;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

struct Watch {
    #[cfg_attr(not(unix), allow(dead_code))]
    signals_before: u64,
    stop: AtomicBool,
}

static SIGNALS: AtomicU64 = AtomicU64::new(0);
static RUNNING: Mutex<Vec<Arc<Watch>>> = Mutex::new(Vec::new());

/// How often Ctrl-C has been pressed. The next time stops the GPU jobs that begin in this epoch.
pub fn epoch() -> u64 {
    #[cfg(unix)]
    signal::keep_watch();
    SIGNALS.load(SeqCst)
}

/// A call that Ctrl-C can stop, for as long as this lives.
pub struct Interruptible(Arc<Watch>);

impl Interruptible {
    pub fn begin() -> Self {
        let call = Arc::new(Watch { signals_before: epoch(), stop: AtomicBool::new(false) });
        running().push(Arc::clone(&call));
        Self(call)
    }

    pub fn stop_flag(&self) -> &AtomicBool {
        &self.0.stop
    }
}

impl Drop for Interruptible {
    fn drop(&mut self) {
        running().retain(|call| !Arc::ptr_eq(call, &self.0));
    }
}

fn running() -> MutexGuard<'static, Vec<Arc<Watch>>> {
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}
