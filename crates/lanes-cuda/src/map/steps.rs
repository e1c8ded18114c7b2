//! How many steps a loop takes, as far as its test tells.

use lanes_compiler::ir::{Inst, Loop, Op, Value};

use super::prices::Prices;

/// The steps of a loop whose length is not known. The planner in Python supposes as many.
const USUAL_STEPS: f64 = 32.0;

/// Those of a loop that draws numbers until it accepts them, and the least share of rotations in it.
const REJECTIONS: f64 = 4.0;
const ROTATIONS: f64 = 0.04;

/// A counter that allows more steps than this is a formality.
const ENDLESS: f64 = 1e9;

/// How many operations of a test are looked through.
const DEEPEST_TEST: usize = 8;

impl<'a> Prices<'a> {
    /// It needs those of the loops inside it.
    pub fn usual_steps(&self, repeat: &'a Loop) -> f64 {
        self.counted_steps(repeat).unwrap_or_else(|| match self.most_steps(repeat) {
            ENDLESS.. if self.draws(repeat) => REJECTIONS,
            most => most.min(USUAL_STEPS),
        })
    }

    /// Those of a loop that counts from one constant to another, as a scan does.
    pub fn counted_steps(&self, repeat: &Loop) -> Option<f64> {
        let (Op::Lt, &[next, end]) = self.indices.definition(repeat.again)? else { return None };
        let (start, stride) = self.counter(repeat, next)?;
        Some(((self.indices.constant(end)? as f64 - self.indices.constant(start)? as f64) / stride).max(1.0))
    }

    /// Infinite unless a counter is seen to end the loop.
    pub fn most_steps(&self, repeat: &Loop) -> f64 {
        self.steps_while(repeat, repeat.again, true, DEEPEST_TEST)
    }

    /// For how many steps a test can have this outcome.
    fn steps_while(&self, repeat: &Loop, test: Value, outcome: bool, depth: usize) -> f64 {
        let inner = |test, outcome| self.steps_while(repeat, test, outcome, depth - 1);
        let until = |op, next, end| {
            let bounds = |value| match (op, self.indices.bounds(value)) {
                (Op::LtU | Op::LeU, bounds) => bounds.unsigned(self.program.values.ty(value)),
                (_, bounds) => bounds,
            };
            self.counter(repeat, next).map_or(f64::INFINITY, |(start, stride)| {
                ((bounds(end).most - bounds(start).least) as f64 / stride).max(0.0) + 1.0
            })
        };
        match (self.indices.definition(test).filter(|_| depth > 0), outcome) {
            (Some((Op::Not, &[a])), _) => inner(a, !outcome),
            (Some((Op::And, &[a, b])), true) | (Some((Op::Or, &[a, b])), false) => {
                inner(a, outcome).min(inner(b, outcome))
            }
            (Some((op @ (Op::Lt | Op::Le | Op::LtU | Op::LeU), &[a, b])), _) => {
                if outcome {
                    until(op, a, b)
                } else {
                    until(op, b, a)
                }
            }
            _ => f64::INFINITY,
        }
    }

    /// The start and the stride of the rising counter whose next value this is.
    fn counter(&self, repeat: &Loop, next: Value) -> Option<(Value, f64)> {
        let is_int = self.program.values.ty(next).is_int();
        let (Op::Add, &[counter, stride]) = self.indices.definition(next).filter(|_| is_int)? else { return None };
        let place = repeat.params.iter().position(|&param| param == counter)?;
        let stride = self.indices.constant(stride).filter(|&stride| stride > 0 && repeat.body.yields[place] == next)?;
        Some((repeat.init[place], stride as f64))
    }

    /// Whether much of a step goes into mixing random bits, which is what rotations are used for.
    fn draws(&self, repeat: &'a Loop) -> bool {
        let (mut rotations, mut all) = (0.0, 0.0);
        self.weigh(&repeat.body.insts, 1.0, &mut |inst, times| match inst {
            Inst::Apply { op: Op::Rotl, .. } => rotations += times,
            Inst::Invoke(_) => all = f64::INFINITY,
            _ => all += times,
        });
        rotations > ROTATIONS * all
    }
}
