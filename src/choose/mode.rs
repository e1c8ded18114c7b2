//! What an index outside the choices means.

use xla_ffi::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, xla_ffi::Enum)]
pub enum Mode {
    Raise,
    Wrap,
    Clip,
}

impl Mode {
    /// The choice that `index` picks among `count`, which is not 0.
    pub fn pick(self, index: i128, count: usize) -> Option<usize> {
        let count = count as i128;
        let pick = match self {
            Self::Raise => (0..count).contains(&index).then_some(index)?,
            Self::Wrap => index.rem_euclid(count),
            Self::Clip => index.clamp(0, count - 1),
        };
        Some(pick as usize)
    }
}

/// The error of [`Mode::Raise`]. `position` is in the index array.
pub fn out_of_range(index: i128, position: &[usize], count: usize) -> Error {
    let plural = if count == 1 { "" } else { "s" };
    Error::invalid_argument(format!(
        "index {index} at position {position:?} is out of range for {count} choice{plural}; \
         pass mode=\"clip\" or mode=\"wrap\" to allow it"
    ))
}
