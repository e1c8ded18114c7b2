//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

mod compile;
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
mod profile;
pub mod scalar;
mod status;
mod thresholds;

pub use compile::{Compiled, Port, compile, compile_for_team, compile_in_place};
pub use error::Error;
pub use goal::Update;
pub use profile::{Profile, Way};
pub use status::Status;
