//! Which loops may run for long, and so look now and then whether the host wants them to stop.

use lanes_compiler::ir::{Callee, Inst, Loop, Op, Value};
use rustc_hash::FxHashMap;

use super::prices::Prices;
use super::storage::Storage;
use crate::job::{Draft, Word};

pub const SOURCE: &str = include_str!("watch.cuh");

/// About 6 ms of a thread's work. A look takes 2 µs, over the bus.
pub const FUEL: u32 = 1 << 22;

/// How many operations of a loop's test are looked through.
const DEEPEST_TEST: usize = 8;

/// The loops that are watched, each with the price of a step without the further steps of those inside it.
#[derive(Default)]
pub struct Watched(FxHashMap<*const Loop, f64>);

impl Watched {
    /// Declares `own`, which each thread burns by itself, and `ours`, which a team burns in step.
    pub fn plan(prices: &Prices, storage: &mut Storage, draft: &mut Draft) -> Self {
        let [address, epoch] = [Word::Stop, Word::Epoch].map(|word| draft.argument(word));
        storage.define(format_args!("Watch own{{{address}, {epoch}}}, ours = own"));
        let mut watched = Self::default();
        watched.note(prices, &prices.program.body);
        watched
    }

    /// What so many steps burn, if the loop is watched.
    pub fn fuel(&self, repeat: &Loop, steps: f64) -> Option<u32> {
        self.0.get(&std::ptr::from_ref(repeat)).map(|price| ((price * steps) as u32).clamp(1, FUEL))
    }

    pub fn holds_any(&self, inst: &Inst) -> bool {
        matches!(inst, Inst::Loop(repeat) if self.fuel(repeat, 1.0).is_some())
            || inst.blocks().iter().flat_map(|block| &block.insts).any(|inst| self.holds_any(inst))
    }

    /// Returns the price that is left for the loop around these to burn.
    fn note(&mut self, prices: &Prices, insts: &[Inst]) -> f64 {
        let price = |inst: &Inst| {
            let inside: f64 = inst.blocks().iter().map(|block| 1.0 + self.note(prices, &block.insts)).sum();
            match inst {
                Inst::Apply { op, .. } => op.cost() as f64,
                Inst::Invoke(invoke) => match invoke.callee {
                    Callee::Library(routine) => routine.method.work() * routine.batch as f64,
                    Callee::Plugin { .. } => 1.0,
                },
                Inst::Loop(repeat) => match inside * most_steps(prices, repeat) {
                    most if most < f64::from(FUEL / 64) => most,
                    _ => *self.0.entry(&raw const **repeat).or_insert(inside),
                },
                _ => 1.0 + prices.steps(inst) * inside,
            }
        };
        insts.iter().map(price).sum()
    }
}

/// How many times longer than usual these instructions can take, if that has a limit.
pub fn stretch(prices: &Prices, insts: &[Inst]) -> f64 {
    let of = |inst: &Inst| {
        let inside = inst.blocks().iter().map(|block| stretch(prices, &block.insts)).fold(1.0, f64::max);
        inside * if let Inst::Loop(repeat) = inst { most_steps(prices, repeat) / prices.steps(inst) } else { 1.0 }
    };
    insts.iter().map(of).fold(1.0, f64::max)
}

/// Infinite unless a counter is seen to end the loop.
fn most_steps(prices: &Prices, repeat: &Loop) -> f64 {
    steps_while(prices, repeat, repeat.again, true, DEEPEST_TEST)
}

/// For how many steps a test can have this outcome.
fn steps_while(prices: &Prices, repeat: &Loop, test: Value, outcome: bool, depth: usize) -> f64 {
    let inner = |test, outcome| steps_while(prices, repeat, test, outcome, depth - 1);
    let until = |counter, end| steps_until(prices, repeat, counter, end).unwrap_or(f64::INFINITY);
    match (prices.indices.definition(test).filter(|_| depth > 0), outcome) {
        (Some((Op::Not, &[a])), _) => inner(a, !outcome),
        (Some((Op::And, &[a, b])), true) | (Some((Op::Or, &[a, b])), false) => inner(a, outcome).min(inner(b, outcome)),
        (Some((Op::Lt | Op::Le | Op::LtU | Op::LeU, &[a, b])), true) => until(a, b),
        (Some((Op::Lt | Op::Le | Op::LtU | Op::LeU, &[a, b])), false) => until(b, a),
        _ => f64::INFINITY,
    }
}

/// How many steps take a counter's next value past `end`.
fn steps_until(prices: &Prices, repeat: &Loop, next: Value, end: Value) -> Option<f64> {
    let (indices, is_int) = (&prices.indices, prices.program.values.ty(next).is_int());
    let (Op::Add, &[counter, stride]) = indices.definition(next).filter(|_| is_int)? else { return None };
    let place = repeat.params.iter().position(|&param| param == counter)?;
    let stride = indices.constant(stride).filter(|&stride| stride > 0 && repeat.body.yields[place] == next)?;
    let distance = indices.bounds(end).most - indices.bounds(repeat.init[place]).least;
    Some((distance as f64 / stride as f64).max(0.0) + 1.0)
}
