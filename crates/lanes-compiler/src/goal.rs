//! What a program is made for.

use serde::Serialize;

use crate::Way;

#[derive(Clone, Copy)]
pub(crate) struct Goal<'a> {
    pub way: Way,
    pub is_for_team: bool,
    pub in_place: &'a [Update],
}

/// A result that is, or may be, a mapped operand with some entries changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Update {
    pub operand: usize,
    pub result: usize,
}
