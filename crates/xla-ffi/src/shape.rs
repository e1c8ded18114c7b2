//! Arithmetic on dimensions that reports overflow.
//!
//! ```
//! use xla_ffi::shape;
//!
//! assert_eq!(shape::split_batch_2d(&[2, 5, 3, 4])?, (10, 3, 4));
//! assert!(shape::checked_cast::<i32>(1_usize << 31, "rows").is_err());
//! # Ok::<(), xla_ffi::Error>(())
//! ```

use std::any::type_name;
use std::fmt::Display;

use crate::{Error, Result};

/// Converts an integer, for instance a size for a library that counts in `i32`. `what` names it in the error.
pub fn checked_cast<T>(value: impl TryInto<T> + Copy + Display, what: &str) -> Result<T> {
    let error = |_| Error::invalid_argument(format_args!("{what} is {value}, which does not fit {}", type_name::<T>()));
    value.try_into().map_err(error)
}

/// The product of `dims`: 1 if there are none.
#[inline]
pub fn batch_size(dims: &[usize]) -> Result<usize> {
    match dims.iter().try_fold(1_usize, |product, &dim| product.checked_mul(dim)) {
        Some(product) => Ok(product),
        None if dims.contains(&0) => Ok(0),
        None => Err(Error::invalid_argument(format_args!("the number of elements in shape {dims:?} overflows"))),
    }
}

/// Reads `dims` as a batch of vectors: (batch, size).
pub fn split_batch_1d(dims: &[usize]) -> Result<(usize, usize)> {
    split_batch(dims).map(|(batch, [size])| (batch, size))
}

/// Reads `dims` as a batch of matrices: (batch, rows, columns).
pub fn split_batch_2d(dims: &[usize]) -> Result<(usize, usize, usize)> {
    split_batch(dims).map(|(batch, [rows, columns])| (batch, rows, columns))
}

fn split_batch<const RANK: usize>(dims: &[usize]) -> Result<(usize, [usize; RANK])> {
    let too_low = || Error::invalid_argument(format_args!("expected rank {RANK} or more, got shape {dims:?}"));
    let (batch, core) = dims.split_last_chunk().ok_or_else(too_low)?;
    Ok((batch_size(batch)?, *core))
}

/// Turns an axis that may count from the end into one in `0..rank`.
pub fn canonical_axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { rank.checked_add_signed(axis as isize) } else { Some(axis as usize) };
    let out_of_range = || Error::invalid_argument(format_args!("axis {axis} is out of range for rank {rank}"));
    from_start.filter(|&axis| axis < rank).ok_or_else(out_of_range)
}
