//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

mod compile;
mod error;
mod formula;
pub mod grid;
mod hlo;
pub mod ir;
mod limits;
pub mod linalg;
mod lower;
pub mod math;
pub mod passes;
pub mod scalar;

pub use compile::{Compiled, Port, Status, compile};
pub use error::Error;
