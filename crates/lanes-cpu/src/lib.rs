//! Runs a lane program on slices.
//!
//! A tile of elements is laid out as rows, one value to a row and one element to a lane. Straight runs of arithmetic
//! become kernels that sweep the rows, as machine code where there is an encoder and interpreted elsewhere. Lanes that
//! take a branch or stay in a loop are packed into rows of their own, so that no kernel ever runs under a mask.

mod call;
mod engine;
#[doc(hidden)]
pub mod hints;
mod interpreter;
mod job;
mod kernels;
mod level;
#[cfg(target_arch = "x86_64")]
mod machine;
mod memory;
mod plan;
mod shares;
mod tile;
mod workspace;

pub use call::{Error, Operand, Pool, Serial, Target};
pub use engine::Engine;
pub use level::{Level, UnknownLevel};
