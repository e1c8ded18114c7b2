//! A thread's working memory, kept between calls so that a short call need not allocate it.

use std::cell::Cell;

use bytemuck::Pod;

use crate::Error;
use crate::memory::Region;

/// A cache line, and the widest vector.
pub const ALIGNMENT: usize = 64;
/// A workspace larger than this goes back to the system after the call.
const KEPT_BYTES: usize = 8 << 20;

thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// Zeros, or an error where `vec!` would abort.
pub fn try_zeroed<T: Pod>(count: usize) -> Result<Vec<T>, Error> {
    bytemuck::allocation::try_zeroed_vec(count)
        .map_err(|()| Error::OutOfMemory { bytes: count.saturating_mul(size_of::<T>()) })
}

/// Lends out `bytes` of aligned memory, holding whatever the last user left.
pub fn with_workspace<T>(bytes: usize, work: impl FnOnce(Region) -> T) -> Result<T, Error> {
    let (mut buffer, needed) = (SPARE.take(), bytes.saturating_add(ALIGNMENT));
    if buffer.len() < needed {
        drop(buffer);
        buffer = try_zeroed(needed)?;
    }
    let start = buffer.as_ptr().addr().wrapping_neg() % ALIGNMENT;
    let result = work(Region::new(&mut buffer[start..][..bytes]));
    if buffer.len() <= KEPT_BYTES {
        SPARE.set(buffer);
    }
    Ok(result)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_allocation_is_an_error() {
        assert!(matches!(with_workspace(1 << 60, |_| ()), Err(Error::OutOfMemory { .. })));
    }
}
