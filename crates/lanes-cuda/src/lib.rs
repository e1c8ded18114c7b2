//! Prints a lane program or a `choose` as CUDA C++, compiles it with NVRTC and launches it. Knows nothing of XLA.
//!
//! Planning is safe code that needs no GPU and ends in a [`Job`]. A [`Stream`] runs jobs. The driver and NVRTC are
//! opened on first use, so building needs no CUDA.

mod choose;
mod device;
mod error;
mod job;
mod map;
#[cfg(test)]
mod tests;

pub use choose::{Choices, Choose, IndexType, Mode};
pub use device::{Gpu, Nvrtc, Span, Stream};
pub use error::{Error, Result};
pub use job::Job;
pub use map::{Map, Scheduling};
