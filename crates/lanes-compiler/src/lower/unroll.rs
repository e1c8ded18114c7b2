//! Unrolls short loops of a known length, so that their counters, and what those index, become constants.

use rustc_hash::FxHashSet;

use super::Lowerer;
use super::tensor::{TINY, Tensor};
use crate::error::Result;
use crate::hlo::{self, Id, Kind, Region};
use crate::ir::{Op, Value};

/// A loop this short is unrolled whatever the size of its arrays, and `max_steps` does not count its steps: JAX makes
/// such loops for its own ends, as in threefry.
const SHORT: usize = 8;
const SHORT_OPERATIONS: usize = 2048;
/// Any other is unrolled up to this many steps and entries computed.
const LONGEST: usize = 32;
const ENTRIES: usize = 4096;
/// The most operations that a test may depend on for the steps to be counted.
const TEST_OPERATIONS: usize = 256;

/// The part of a loop that decides its length.
struct Clock<'a> {
    test: &'a Region<'a>,
    body: &'a Region<'a>,
    /// The parts of the state that the test depends on.
    state: Vec<usize>,
    ops: Vec<&'a hlo::Op<'a>>,
}

impl Lowerer<'_> {
    pub fn r#while(&mut self, test: &Region, body: &Region, init: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut max_steps = self.faults.max_steps;
        if let Some(clock) = Clock::new(test, body) {
            let is_allowed = |steps: usize| steps <= SHORT || max_steps.is_none_or(|limit| steps as u64 <= limit);
            if let Some(steps) = self.count_steps(&clock, init)?.filter(|&steps| is_allowed(steps)) {
                if self.is_worth_unrolling(body, steps) {
                    return self.unroll(body, init.to_vec(), steps);
                }
                max_steps = None;
            } else if let Some((condition, starts, steps)) = self.count_steps_both_ways(&clock, init)? {
                let (fewer, more) = (steps[0].min(steps[1]), steps[0].max(steps[1]));
                if is_allowed(more) && self.is_worth_unrolling(body, more) {
                    let catch_up =
                        &mut |this: &mut Self, way: usize| this.unroll(body, starts[way].clone(), steps[way] - fewer);
                    let state = self.branch(condition, 2, catch_up)?;
                    return self.unroll(body, state, fewer);
                }
            }
        }
        self.repeat(test, body, init, max_steps)
    }

    fn unroll(&mut self, body: &Region, init: Vec<Tensor>, steps: usize) -> Result<Vec<Tensor>> {
        (0..steps).try_fold(init, |state, _| self.region(body, &state))
    }

    fn is_worth_unrolling(&self, body: &Region, steps: usize) -> bool {
        let fits =
            |weigh: &dyn Fn(&hlo::Op) -> usize, budget: usize| weight(body, weigh).saturating_mul(steps) <= budget;
        let entries = |op: &hlo::Op| {
            let sizes = op.results.iter().chain(&op.args).map(|&id| self.graph.types[id].len());
            let computes =
                !matches!(*op.kind, Kind::Constant(_) | Kind::Reshape | Kind::View(_) | Kind::UpdateSlice(_));
            sizes.max().filter(|_| computes).map_or(0, |len| if len <= self.dissolved { len } else { TINY })
        };
        steps <= 1
            || fits(&entries, ENTRIES)
            || steps <= SHORT && fits(&|_| 1, SHORT_OPERATIONS) && fits(&entries, 32 * ENTRIES)
    }

    /// Lowers the clock in a block that is thrown away, for as long as its test comes out constant.
    fn count_steps(&mut self, clock: &Clock, init: &[Tensor]) -> Result<Option<usize>> {
        self.open(Vec::new(), true);
        let (mut state, mut count) = (init.to_vec(), None);
        for steps in 0..=LONGEST {
            let again = self.truth(clock.test, &state)?;
            match self.builder.bits_of(again) {
                Some(0) => count = Some(steps),
                Some(_) => {
                    self.bind(&clock.body.params, &state);
                    clock.ops.iter().try_for_each(|op| self.op(op))?;
                    clock.state.iter().for_each(|&i| state[i] = self.get(clock.body.returns[i]));
                    continue;
                }
                None => {}
            }
            break;
        }
        self.close(Vec::new());
        Ok(count)
    }

    /// For a counter that starts at one of two constants, as the stages of a Runge-Kutta method do when the first may
    /// be known from the step before: the condition, and for each way it goes, the start and the number of steps.
    #[allow(clippy::type_complexity)]
    fn count_steps_both_ways(
        &mut self,
        clock: &Clock,
        init: &[Tensor],
    ) -> Result<Option<(Value, [Vec<Tensor>; 2], [usize; 2])>> {
        let choice = |this: &Self, i: usize| {
            let start = init[i].splat().filter(|start| start.parts().len() == 1)?;
            let (op, args) = this.builder.definition(start.value())?;
            (op == Op::Select)
                .then(|| (args[0], [args[2], args[1]].map(|way| crate::scalar::Scalar::new(start.dtype(), &[way]))))
        };
        let Some((condition, _)) = clock.state.iter().find_map(|&i| choice(self, i)) else { return Ok(None) };
        let starts = [0, 1].map(|way| {
            let start = |(i, tensor): (usize, &Tensor)| match choice(self, i) {
                Some((decider, ways)) if decider == condition => self.splat(&tensor.ty, ways[way]),
                _ => tensor.clone(),
            };
            init.iter().enumerate().map(start).collect::<Vec<_>>()
        });
        let steps = self.count_steps(clock, &starts[0])?.zip(self.count_steps(clock, &starts[1])?);
        Ok(steps.map(|steps| (condition, starts, steps.into())))
    }
}

/// An estimate that takes every inner loop to be unrolled a little, so that nests do not grow without bound.
fn weight(region: &Region, weigh: &dyn Fn(&hlo::Op) -> usize) -> usize {
    let of = |op: &hlo::Op| {
        let inner = op.regions.iter().fold(0_usize, |sum, region| sum.saturating_add(weight(region, weigh)));
        match *op.kind {
            Kind::While => inner.saturating_add(1).saturating_mul(SHORT),
            Kind::Case => inner.saturating_add(1),
            _ => weigh(op).saturating_mul(inner.max(1)),
        }
    };
    region.ops.iter().map(of).fold(0, usize::saturating_add)
}

impl<'a> Clock<'a> {
    /// `None` if the test depends on control flow, a callback, or much arithmetic.
    fn new(test: &'a Region<'a>, body: &'a Region<'a>) -> Option<Self> {
        let is_plain = |op: &hlo::Op| {
            !op.kind.is_control() && !matches!(*op.kind, Kind::Callback { .. } | Kind::Accumulate { .. })
        };
        if test.ops.len() > TEST_OPERATIONS || test.any(|op| !is_plain(op)) {
            return None;
        }
        let mut tested: FxHashSet<Id> = test.returns.iter().copied().collect();
        test.ops.iter().for_each(|op| reads(op, &mut |id| _ = tested.insert(id)));
        let mut pending: Vec<_> =
            test.params.iter().zip(&body.params).filter(|(id, _)| tested.contains(id)).map(|(_, &id)| id).collect();
        let (mut seen, mut state, mut ops) = (FxHashSet::default(), Vec::new(), Vec::new());
        let defining = |id: Id| body.ops.iter().position(|op| op.results.contains(&id));
        while let Some(id) = pending.pop() {
            if !seen.insert(id) {
            } else if let Some(i) = body.params.iter().position(|&param| param == id) {
                state.push(i);
                pending.push(body.returns[i]);
            } else if let Some(at) = defining(id) {
                ops.push(at);
                if ops.len() > TEST_OPERATIONS
                    || !is_plain(&body.ops[at])
                    || body.ops[at].regions.iter().any(|inner| inner.any(|op| !is_plain(op)))
                {
                    return None;
                }
                reads(&body.ops[at], &mut |id| pending.push(id));
            }
        }
        ops.sort_unstable();
        ops.dedup();
        Some(Self { test, body, state, ops: ops.into_iter().map(|at| &body.ops[at]).collect() })
    }
}

/// Visits every value that an operation or its regions read.
fn reads(op: &hlo::Op, visit: &mut dyn FnMut(Id)) {
    op.args.iter().chain(op.regions.iter().flat_map(|region| &region.returns)).for_each(|&id| visit(id));
    op.regions.iter().flat_map(|region| &region.ops).for_each(|inner| reads(inner, visit));
}
