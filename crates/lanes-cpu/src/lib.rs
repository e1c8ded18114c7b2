//! Runs a lane program on slices.
//!
//! **Across**, a tile of elements is laid out as rows, one value to a row and one element to a lane. Straight runs of
//! arithmetic become kernels that sweep the rows, as machine code where there is an encoder and interpreted elsewhere.
//! Lanes that take a branch or stay in a loop are packed into rows of their own, so that no kernel runs under a mask.
//!
//! **Along**, the whole program is machine code for one element, and the lanes are the entries of its arrays.
//!
//! In **packs**, the whole program is machine code for a vector's worth of elements, with masks where they diverge.

mod along;
mod call;
mod crew;
mod engine;
#[doc(hidden)]
pub mod hints;
mod interpreter;
mod job;
mod kernels;
mod level;
#[cfg(machine_code)]
mod machine;
mod memory;
#[cfg(machine_code)]
mod packs;
mod plan;
mod shares;
mod tile;
mod workspace;

pub use call::{Error, Operand, Pool, Serial, Target};
pub use engine::Engine;
pub use level::{Level, UnknownLevel};
