//! The frame of one element's code, its jumps, and its arithmetic on counters and addresses.

use super::addresses::{Direction, Operand};
use super::jumps::Condition;
use super::{SPARE, TESTED, number};
use crate::machine::assembler::Assembler;
use crate::machine::body::{Address, General, Test};
use crate::machine::executable::STOP_FLAG;
use crate::machine::registers::Physical;
use crate::machine::target::{Elements, Forward};

const CALLEE_SAVED: [[u8; 2]; 5] = [[19, 20], [21, 22], [23, 24], [25, 26], [27, 28]];

impl Elements for Assembler {
    fn enter_element(&mut self) {
        self.enter(&CALLEE_SAVED);
        emit!(self, br x1);
    }

    fn set_reason(&mut self, reason: u32) {
        self.set(0, reason.into());
    }

    fn leave_element(&mut self) {
        self.leave_restoring(&CALLEE_SAVED);
    }

    fn begin_loop(&mut self, polls: bool) -> usize {
        let top = self.label();
        if polls {
            let flag = self.place(Address::Fixed(STOP_FLAG));
            self.access(Direction::Load, Operand::General { number: TESTED, wide: true }, flag);
            emit!(self, ldrb W(TESTED), [XSP(TESTED)]);
            self.back_if(Condition::NotZero, self.stopped);
        }
        top
    }

    /// Sets the flags for a counter, and `TESTED` for the rest.
    fn test(&mut self, test: Test, tested: Physical) {
        match test {
            Test::Below(limit) => self.compare(number(tested), limit),
            Test::Truth if !tested.class.is_scalar => self.test_lanes(number(tested)),
            Test::Truth | Test::Index(_) => emit!(self, fmov W(TESTED), S(number(tested))),
        }
    }

    fn repeat(&mut self, test: Test, top: usize) {
        self.back_if(if test == Test::Truth { Condition::NotZero } else { Condition::Less }, top);
    }

    fn skip_if_true(&mut self) -> Forward {
        self.skip_if(Condition::NotZero)
    }

    fn skip_from(&mut self, index: usize) -> Forward {
        self.compare(TESTED, index);
        self.skip_if(Condition::NotLess)
    }

    fn general(&mut self, op: General, result: Physical, sources: &[Physical]) {
        let [to, a, b] = [result, sources[0], sources[sources.len() - 1]].map(number);
        match op {
            General::Plus(step) => self.add(to, a, step.into()),
            General::Sum => emit!(self, add X(to), X(a), X(b)),
            General::Times(factor) if factor.count_ones() == 1 => emit!(self, lsl X(to), X(a), factor.trailing_zeros()),
            General::Times(factor) => {
                self.set(SPARE, factor as u64);
                emit!(self, mul X(to), X(a), X(SPARE));
            }
            General::FromScalar { wide: true } => emit!(self, fmov X(to), D(a)),
            General::FromScalar { wide: false } => emit!(self, smov X(to), V(a).s[0]),
            General::ToScalar => emit!(self, fmov D(to), X(a)),
        }
        self.written(result);
    }
}
