//! What `python -m jax_lanes info` cannot learn from outside a handler.

use lanes_cpu::Level;
use xla_ffi::{Error, Output, Pool, Result, check, handler, shape};

/// The name of the SIMD level, padded with zeros, and the size of XLA's thread pool.
#[handler(target = "lanes_cpu_info")]
pub fn cpu_info(simd: Output<'_, u8>, threads: Output<'_, i32>, pool: Pool<'_>) -> Result<()> {
    let name = Level::detect().map_err(Error::invalid_argument)?.name().as_bytes();
    check::min_size(&simd, name.len())?;
    simd.zeroed()[..name.len()].copy_from_slice(name);
    threads.zeroed().fill(shape::checked_cast(pool.threads(), "the number of threads")?);
    Ok(())
}
