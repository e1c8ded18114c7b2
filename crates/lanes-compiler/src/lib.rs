//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

mod compile;
mod error;
mod formula;
pub mod grid;
pub mod ir;
pub mod linalg;
pub mod math;
pub mod passes;
pub mod scalar;

pub use compile::{Compiled, Port, Status, compile};
pub use error::Error;
