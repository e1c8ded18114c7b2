//! Jumps. One with a condition reaches 1 MiB, so it has room to hop over one without, which reaches 128 MiB.

use lanes_compiler::ir::Op;

use super::TESTED;
use crate::machine::assembler::Assembler;
use crate::machine::target::{Forward, Moves};

#[derive(Clone, Copy)]
pub(super) enum Condition {
    Equal,
    Unequal,
    /// Signed.
    Less,
    NotLess,
    AtMost,
    Greater,
    /// Unsigned.
    Below,
    NotBelow,
    NotAbove,
    Above,
    /// Of `TESTED`.
    Zero,
    NotZero,
}

impl Condition {
    pub fn of(comparison: Op) -> Self {
        match comparison {
            Op::Eq => Self::Equal,
            Op::Ne => Self::Unequal,
            Op::Lt => Self::Less,
            Op::Le => Self::AtMost,
            Op::LtU => Self::Below,
            Op::LeU => Self::NotAbove,
            _ => unreachable!("it is a comparison"),
        }
    }

    pub fn opposite(self) -> Self {
        match self {
            Self::Equal => Self::Unequal,
            Self::Unequal => Self::Equal,
            Self::Less => Self::NotLess,
            Self::NotLess => Self::Less,
            Self::AtMost => Self::Greater,
            Self::Greater => Self::AtMost,
            Self::Below => Self::NotBelow,
            Self::NotBelow => Self::Below,
            Self::NotAbove => Self::Above,
            Self::Above => Self::NotAbove,
            Self::Zero => Self::NotZero,
            Self::NotZero => Self::Zero,
        }
    }

    /// The four bits that name a condition of the flags. Those of `eq` are clear.
    pub fn field(self) -> u32 {
        match self {
            Self::Equal => 0,
            Self::Unequal => 1,
            Self::NotBelow => 2,
            Self::Below => 3,
            Self::Above => 8,
            Self::NotAbove => 9,
            Self::NotLess => 10,
            Self::Less => 11,
            Self::Greater => 12,
            Self::AtMost => 13,
            Self::Zero | Self::NotZero => unreachable!("it is of a register"),
        }
    }

    /// `None` if it cannot reach.
    fn jump(self, distance: i64) -> Option<u32> {
        let distance = within(distance, 1 << 20)?;
        Some(match self {
            Self::Zero => word!(cbz X(TESTED), distance),
            Self::NotZero => word!(cbnz X(TESTED), distance),
            _ => word!(b.eq distance) | self.field(),
        })
    }
}

fn within(distance: i64, reach: i64) -> Option<i32> {
    (-reach..reach).contains(&distance).then_some(distance as i32)
}

impl Assembler {
    /// A place that jumps lead to, so nothing is known of the windows there.
    pub(super) fn label(&mut self) -> usize {
        self.code.windows = Default::default();
        self.length
    }

    pub(super) fn skip_if(&mut self, condition: Condition) -> Forward {
        self.emit(condition.opposite().jump(8).expect("it is near"));
        let jump = self.skip();
        self.code.conditions.insert(jump.0, condition);
        jump
    }

    pub(super) fn back_if(&mut self, condition: Condition, to: usize) {
        if let Some(near) = condition.jump(to as i64 - self.length as i64) {
            return self.emit(near);
        }
        let far = self.skip_if(condition);
        self.aim(far, to);
    }

    pub(super) fn aim(&mut self, Forward(end): Forward, target: usize) {
        let (last, distance) = (end / 4 - 1, target as i64 - (end as i64 - 4));
        match self.code.conditions.remove(&end).and_then(|condition| condition.jump(distance + 4)) {
            Some(near) => self.code.words[last - 1..=last].copy_from_slice(&[near, word!(nop)]),
            None => {
                let distance = self.far(distance);
                self.code.words[last] = word!(b distance);
            }
        }
    }

    /// The distance for a jump without a condition. If that is too far, the code is never run.
    pub(super) fn far(&mut self, distance: i64) -> i32 {
        let distance = within(distance, 1 << 27);
        self.code.is_too_long |= distance.is_none();
        distance.unwrap_or(0)
    }
}
