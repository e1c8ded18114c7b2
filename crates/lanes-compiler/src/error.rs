//! Why a text did not compile.

use crate::scalar::TypeError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A valid program that the engine cannot run.
    #[error("{operation}{}: {reason}", line.as_ref().map(|line| format!(" at {line}")).unwrap_or_default())]
    Unsupported {
        operation: String,
        reason: String,
        /// The user's `file:line`, if the text has source lines.
        line: Option<String>,
    },
    /// Not a program, or not one of a version that this library reads.
    #[error("invalid program: {0}")]
    Invalid(String),
}

impl From<TypeError> for Error {
    fn from(error: TypeError) -> Self {
        Self::Invalid(error.to_string())
    }
}
