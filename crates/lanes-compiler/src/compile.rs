//! From the text of one element's StableHLO to a lane program.

use crate::Error;
use crate::ir::Program;
use crate::scalar::DType;

/// One element's part of an operand or a result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// An operand that is the same for all elements, or a result that is summed over them.
    pub shared: bool,
}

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

#[derive(Clone, Debug)]
pub struct Compiled {
    pub operands: Vec<Port>,
    /// With the status last, if there is one.
    pub results: Vec<Port>,
    /// Optimised and verified.
    pub program: Program,
    /// Whether a mapped operand can decide a branch or the length of a loop.
    pub diverges: bool,
    /// Whether an element can reach a Python callback.
    pub escapes: bool,
    pub max_steps: Option<u64>,
}

impl Compiled {
    /// Whether the last result is a [`Status`] for each element, as a `u8`.
    pub fn has_status(&self) -> bool {
        self.escapes || self.max_steps.is_some()
    }
}

/// Compiles what `_stablehlo.py` wrote.
pub fn compile(_text: &str) -> Result<Compiled, Error> {
    Err(Error::Unsupported { operation: "the function".into(), reason: "it cannot be lowered yet".into(), line: None })
}
