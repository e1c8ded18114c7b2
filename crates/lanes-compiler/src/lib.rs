//! Compiles the StableHLO of one element to a lane program.

#![forbid(unsafe_code)]

pub mod grid;
pub mod ir;
pub mod passes;
