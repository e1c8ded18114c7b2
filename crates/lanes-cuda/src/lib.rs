//! Compiles CUDA C++ with NVRTC and launches it, and prints a lane program as such. Knows nothing of XLA.
//!
//! Planning is safe code that needs no GPU and ends in a [`Job`]. A [`Stream`] runs jobs. The driver and NVRTC are
//! opened on first use, so building needs no CUDA.

mod device;
mod error;
pub mod job;
mod map;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
#[cfg(test)]
mod tests;

pub use device::{Gpu, Nvrtc, Span, Stream, keep_kernels_in, stop_jobs_before};
pub use error::{Error, Result};
pub use job::Job;
pub use map::{
    BYTE, CALL, Estimate, Map, Scheduling, TEAMS, as_printed, fastest, is_worth_writing_out, rank_across, whole_call,
};
