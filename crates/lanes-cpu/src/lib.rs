//! Runs a lane program on slices.

mod call;
mod engine;
mod level;

pub use call::{Error, Operand, Pool, Serial, Target};
pub use engine::Engine;
pub use level::{Level, UnknownLevel};
