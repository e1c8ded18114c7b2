//! Runs the whole program for a vector's worth of elements at once, one in each lane.

mod driver;
mod interleave;
mod routines;

pub use driver::Packs;
