//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

mod formula;
pub mod grid;
pub mod ir;
pub mod passes;
pub mod scalar;
