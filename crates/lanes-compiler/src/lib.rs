//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

mod compile;
pub mod cost;
mod dump;
mod error;
mod formula;
mod goal;
pub mod grid;
mod hlo;
pub mod ir;
mod limits;
pub mod linalg;
mod lower;
pub mod math;
pub mod passes;
mod pipeline;
pub mod scalar;
mod status;
mod thresholds;

pub use compile::{Compiled, Port};
pub use dump::Dump;
pub use error::Error;
pub use goal::{Goal, Update, Way};
pub use pipeline::{CpuProgram, Pipeline, Unfit, UnknownPass};
pub use status::Status;
