//! How a program tells of an element that did not finish.

/// What became of an element, as the status result tells it. The first fault wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Status {
    Fine = 0,
    /// It reached a Python callback. Its results are garbage, and it has added nothing to any sum.
    Escaped = 1,
    /// One of its loops passed `max_steps`. Its results are garbage.
    TooManySteps = 2,
}
