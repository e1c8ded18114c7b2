//! Fork and join within one element. Threads that have no element help those that do with their large loops and routines.
//!
//! A piece of work takes some microseconds, which is less than XLA's pool needs to wake a thread. So helpers stay for the
//! whole call, and spin for a while before they sleep.
//!
//! # Soundness
//! A leader lends its helpers a [`Task`] on its own stack. A helper counts itself in before it reads the pointer, and the
//! leader clears the pointer before it waits for that count to be zero, also when it unwinds. Both are sequentially
//! consistent, so a helper either is waited for or sees no task.

#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lanes_routines::Helpers;

/// For so long a helper waits for the next task awake.
const SPINNING: Duration = Duration::from_micros(200);
/// After so many spins a thread lets others run, in case it is keeping the one that it waits for from a core.
const SPINS: usize = 256;

/// The threads of one call.
pub struct Crew(Vec<Leader>);

/// One thread, as far as others can help it. It has cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
pub struct Leader {
    is_working: AtomicBool,
    helpers: AtomicUsize,
    /// Counts its tasks, and the end of its work.
    news: AtomicUsize,
    task: AtomicPtr<()>,
    readers: AtomicUsize,
    sleepers: AtomicUsize,
    bed: (Mutex<()>, Condvar),
}

struct Task<'a> {
    work: &'a (dyn Fn(usize) + Sync),
    parts: usize,
    members: usize,
    /// A bit for each part that nobody has started.
    waiting: AtomicU64,
    finished: AtomicUsize,
}

/// Runs when it is dropped, also in a panic.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        self.0();
    }
}

impl Crew {
    pub fn new(threads: usize) -> Self {
        Self((0..threads).map(|_| Leader::default()).collect())
    }

    /// Does a thread's own work, and then helps until no other has any. It never waits for one that has not started.
    pub fn join(&self, thread: usize, work: impl FnOnce(&Leader)) {
        let own = &self.0[thread];
        own.is_working.store(true, SeqCst);
        let ending = Finally(|| {
            own.is_working.store(false, SeqCst);
            own.announce();
        });
        work(own);
        drop(ending);
        let working = || self.0.iter().filter(|leader| leader.is_working.load(SeqCst));
        while let Some(leader) = working().min_by_key(|leader| leader.helpers.load(Relaxed)) {
            leader.be_helped();
        }
    }
}

impl Helpers for Leader {
    fn share(&self, parts: usize, work: &(dyn Fn(usize) + Sync)) {
        let members = 1 + self.helpers.load(Relaxed);
        if members == 1 || !(2..=u64::BITS as usize).contains(&parts) {
            return (0..parts).for_each(work);
        }
        let waiting = AtomicU64::new(u64::MAX >> (u64::BITS as usize - parts));
        let task = Task { work, parts, members, waiting, finished: AtomicUsize::new(0) };
        let pointer = (&raw const task).cast_mut().cast();
        // A task that shares work of its own does that alone.
        if self.task.compare_exchange(null_mut(), pointer, SeqCst, SeqCst).is_err() {
            return (0..parts).for_each(work);
        }
        let withdrawal = Finally(|| {
            self.task.store(null_mut(), SeqCst);
            while !spin_until(|| self.readers.load(SeqCst) == 0) {}
        });
        self.announce();
        task.take_parts(0);
        drop(withdrawal);
        assert_eq!(task.finished.load(SeqCst), parts, "a helper has panicked");
    }

    fn are_present(&self) -> bool {
        self.helpers.load(Relaxed) > 0
    }
}

impl Leader {
    fn announce(&self) {
        self.news.fetch_add(1, SeqCst);
        if self.sleepers.load(SeqCst) > 0 {
            drop(self.bed.0.lock());
            self.bed.1.notify_all();
        }
    }

    fn be_helped(&self) {
        let member = 1 + self.helpers.fetch_add(1, Relaxed);
        while let seen = self.news.load(SeqCst)
            && self.is_working.load(SeqCst)
        {
            self.readers.fetch_add(1, SeqCst);
            let leaving = Finally(|| _ = self.readers.fetch_sub(1, SeqCst));
            // SAFETY: a pointer that is read while this thread is counted is to a task that lives until it no longer is.
            if let Some(task) = unsafe { self.task.load(SeqCst).cast::<Task>().as_ref() } {
                task.take_parts(member);
            }
            drop(leaving);
            self.wait_for_news(seen);
        }
    }

    fn wait_for_news(&self, seen: usize) {
        let (has_news, start) = (|| self.news.load(SeqCst) != seen, Instant::now());
        while !spin_until(has_news) {
            if start.elapsed() > SPINNING {
                let asleep = self.bed.0.lock().unwrap_or_else(PoisonError::into_inner);
                self.sleepers.fetch_add(1, SeqCst);
                drop(self.bed.1.wait_while(asleep, |()| !has_news()));
                self.sleepers.fetch_sub(1, SeqCst);
            }
        }
    }
}

/// Gives up the core and says no, if it does not hold soon.
fn spin_until(holds: impl Fn() -> bool) -> bool {
    let has_held = (0..SPINS).any(|_| holds() || (std::hint::spin_loop(), false).1);
    if !has_held {
        std::thread::yield_now();
    }
    has_held
}

impl Task<'_> {
    /// Each member starts at the same part every time, whose data its cache then has. Those of others it takes last first.
    fn take_parts(&self, member: usize) {
        let own = |member: usize| (member * self.parts).div_ceil(self.members).min(self.parts);
        let left = || self.waiting.load(Relaxed).checked_ilog2().map(|last| last as usize);
        let is_mine = |&part: &usize| self.waiting.fetch_and(!(1 << part), Relaxed) >> part & 1 == 1;
        let taken = (own(member)..own(member + 1)).chain(std::iter::from_fn(left)).filter(is_mine);
        self.finished.fetch_add(taken.map(self.work).count(), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_crew(threads: usize, lead: impl Fn(&Leader) + Sync) {
        let (crew, has_started) = (&Crew::new(threads), &AtomicBool::new(false));
        std::thread::scope(|scope| {
            for thread in 1..threads {
                scope.spawn(move || crew.join(thread, |_| while !spin_until(|| has_started.load(SeqCst)) {}));
            }
            crew.join(0, |leader| {
                has_started.store(true, SeqCst);
                while !spin_until(|| leader.helpers.load(SeqCst) == threads - 1) {}
                lead(leader)
            });
        });
    }

    #[test]
    fn each_part_is_done_once_whether_helpers_spin_or_sleep() {
        with_crew(4, |leader| {
            for parts in [0, 1, 2, 3, 31, 64, 65] {
                let counts: Vec<_> = (0..parts).map(|_| AtomicUsize::new(0)).collect();
                leader.share(parts, &|part| leader.share(2, &|_| _ = counts[part].fetch_add(1, Relaxed)));
                assert!(counts.iter().all(|count| count.load(Relaxed) == 2));
                std::thread::sleep(SPINNING * (parts % 3) as u32);
            }
        });
    }

    #[test]
    #[should_panic(expected = "a helper has panicked")]
    fn a_helpers_panic_reaches_its_leader() {
        with_crew(2, |leader| {
            let (own, has_help) = (std::thread::current().id(), AtomicBool::new(false));
            leader.share(2, &|_| {
                if std::thread::current().id() != own {
                    has_help.store(true, SeqCst);
                    panic!("in a helper");
                }
                while !spin_until(|| has_help.load(SeqCst)) {}
            });
        });
    }
}
