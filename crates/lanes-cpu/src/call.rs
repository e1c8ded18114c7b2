//! What the engine takes from its caller.

use std::mem::MaybeUninit;

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::Malformed;

/// An operand: one row of cells for each row of `rows`.
pub struct Operand<'a> {
    pub bytes: &'a [u8],
    pub rows: RowMap,
}

/// A result. An output has a row for every element; a sum may have fewer.
pub struct Target<'a> {
    pub bytes: &'a mut [MaybeUninit<u8>],
    pub rows: RowMap,
}

/// Threads that a call may use.
pub trait Pool {
    /// How many tasks can run at once, the caller's own thread included.
    fn threads(&self) -> usize;

    /// Calls `task` once with each index below `count`, on any threads, and returns when all calls have.
    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync));
}

/// The caller's thread alone.
pub struct Serial;

impl Pool for Serial {
    fn threads(&self) -> usize {
        1
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        (0..count).for_each(task);
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    /// The buffers are not those that the program declares.
    #[error("{0}")]
    Mismatch(String),
    #[error("could not allocate {bytes} bytes of workspace")]
    OutOfMemory { bytes: usize },
}
