//! `case` and `if`.

use super::Lowerer;
use super::iterate::{Scalars, assemble, parts};
use super::memory::Versions;
use super::tensor::{Form, TINY, Tensor};
use crate::error::Result;
use crate::hlo::Region;
use crate::ir::{ArrayId, Block, Inst, Op, Type, Value};

/// An arm that has been lowered up to its results.
struct Arm {
    insts: Vec<Inst>,
    results: Vec<Tensor>,
    /// For each result, the array that it could be left in.
    reusable: Vec<Option<ArrayId>>,
    versions: Versions,
    status: Value,
}

/// How a result leaves the arms.
#[derive(Clone, Copy)]
enum Exit {
    /// It is the same in all.
    Unchanged,
    Values,
    Array(ArrayId),
}

impl Lowerer<'_> {
    pub fn case(&mut self, selector: &Tensor, regions: &[Region]) -> Result<Vec<Tensor>> {
        let mut selector = self.scalar(selector)?.value();
        if self.builder.ty(selector) == Type::Bool {
            selector = self.builder.apply(Op::Not, &[selector]);
        } else if regions.len() == 2 {
            let zero = self.builder.int(Type::I32, 0);
            selector = self.builder.apply(Op::Ne, &[selector, zero]);
        }
        self.branch(selector, regions.len(), &mut |this, arm| this.region(&regions[arm], &[]))
    }

    /// A switch whose arms give tensors of the same types.
    pub fn branch(
        &mut self,
        selector: Value,
        count: usize,
        lower_arm: &mut dyn FnMut(&mut Self, usize) -> Result<Vec<Tensor>>,
    ) -> Result<Vec<Tensor>> {
        if let Some(bits) = self.builder.bits_of(selector).or((count == 1).then_some(0)) {
            return lower_arm(self, (count - 1).min(bits as usize));
        }
        let (before, status) = (self.memory.now(), self.faults.status);
        let is_certain = std::mem::replace(&mut self.faults.is_certain, false);
        let mut arms = Vec::new();
        for number in 0..count {
            self.open(Vec::new(), false);
            let results = lower_arm(self, number)?;
            let reusable = results.iter().map(|result| self.memory.reusable(result)).collect();
            let (insts, versions) = (self.close(Vec::new()).insts, self.memory.rewind(before));
            arms.push(Arm {
                insts,
                results,
                reusable,
                versions,
                status: std::mem::replace(&mut self.faults.status, status),
            });
        }
        self.faults.is_certain = is_certain;

        let exits = self.exits(&arms)?;
        let (mut blocks, mut like, mut overwritten) = (Vec::new(), Scalars::new(), Versions::new());
        for arm in &mut arms {
            self.memory.replay(&arm.versions);
            self.open(std::mem::take(&mut arm.insts), false);
            like = self.leave(&arm.results, &exits)?;
            blocks.push(self.close([parts(&like), vec![arm.status]].concat()));
            overwritten.extend(self.memory.rewind(before));
        }
        overwritten.into_iter().for_each(|(array, _)| self.memory.overwrite(array));
        let merged = self.switch(selector, blocks);
        self.faults.status = merged[merged.len() - 1];
        let mut values = assemble(&like, &merged).into_iter();
        let result = |(first, exit): (&Tensor, Exit)| match exit {
            Exit::Unchanged => first.clone(),
            Exit::Values => self.values(&first.ty, values.by_ref().take(first.len()).collect()),
            Exit::Array(array) => self.seal(array, &first.ty),
        };
        Ok(arms[0].results.iter().zip(exits).map(result).collect())
    }

    fn exits(&mut self, arms: &[Arm]) -> Result<Vec<Exit>> {
        let mut taken = Vec::new();
        let exit = |(i, first): (usize, &Tensor)| {
            if arms.iter().all(|arm| arm.results[i].is(first)) {
                return Ok(Exit::Unchanged);
            }
            let in_memory = |arm: &Arm| match arm.results[i].node.form {
                Form::Memory | Form::Lazy(_) => true,
                Form::Patched(ref base, _) => first.len() > 4 * TINY || matches!(base.node.form, Form::Memory),
                Form::Splat(_) | Form::Values(..) => false,
            };
            if first.len() <= TINY || first.len() <= self.dissolved && !arms.iter().any(in_memory) {
                return Ok(Exit::Values);
            }
            // The oldest array is the one from before the branch, which the other arms may have left as it was.
            let reused = arms.iter().filter_map(|arm| arm.reusable[i]).filter(|array| !taken.contains(array)).min();
            let array = reused.map_or_else(|| self.local(&first.ty), Ok)?;
            taken.push(array);
            Ok(Exit::Array(array))
        };
        arms[0].results.iter().enumerate().map(exit).collect()
    }

    fn leave(&mut self, results: &[Tensor], exits: &[Exit]) -> Result<Scalars> {
        let (mut values, mut arrays) = (Scalars::new(), Vec::new());
        for (result, exit) in results.iter().zip(exits) {
            match *exit {
                Exit::Unchanged => {}
                Exit::Values => values.extend(self.entries(result)?),
                Exit::Array(array) => arrays.push((array, result)),
            }
        }
        self.assign_all(arrays)?;
        Ok(values)
    }

    /// Those that are updated in place go last, since the others may be computed from their old contents.
    pub fn assign_all(&mut self, mut assignments: Vec<(ArrayId, &Tensor)>) -> Result<()> {
        assignments.sort_by_key(|&(array, tensor)| self.holds(array, tensor));
        assignments.into_iter().try_for_each(|(array, tensor)| self.assign(array, tensor))
    }

    /// The results of a switch. What all arms agree on, or choose among constants, is kept in sight of folding.
    fn switch(&mut self, selector: Value, blocks: Vec<Block>) -> Vec<Value> {
        let known = |i: usize| {
            let (first, last) = (blocks[0].yields[i], blocks[blocks.len() - 1].yields[i]);
            if blocks.iter().all(|block| block.yields[i] == first) {
                return Some(first);
            }
            let are_constant = self.builder.bits_of(first).and(self.builder.bits_of(last)).is_some();
            (are_constant && self.builder.ty(selector) == Type::Bool)
                .then(|| self.builder.select(selector, last, first))
        };
        let known: Vec<_> = (0..blocks[0].yields.len()).map(known).collect();
        let results = self.builder.switch(selector, blocks);
        known.into_iter().zip(results).map(|(known, result)| known.unwrap_or(result)).collect()
    }
}
