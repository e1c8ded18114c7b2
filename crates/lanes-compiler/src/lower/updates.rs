//! Operations that replace some entries of an array, at a price that does not grow with the array.

use std::collections::BTreeSet;

use super::Lowerer;
use super::index::Index;
use super::tensor::{Form, PENDING_WRITES, TINY, Tensor, Write, select};
use crate::error::Result;
use crate::hlo::{self, Axis, Indexing, Region, Step};
use crate::ir::{ArrayId, Op, Value};
use crate::scalar::Scalar;

/// For a position among the updates: whether it is written, and where.
type Place<'a, L> = dyn Fn(&mut L, &Index) -> Result<(Value, Index)> + 'a;

/// What is known of where updates go.
#[derive(Clone, Copy)]
struct Positions {
    are_static: bool,
    are_distinct: bool,
}

impl Lowerer<'_> {
    pub fn update_slice(&mut self, axes: &[Axis], args: &[Tensor]) -> Result<Tensor> {
        let (operand, update) = (&args[0], &args[1]);
        if update.len() == operand.len() {
            return Ok(update.clone());
        }
        let shapes = [&*update.ty.shape, &operand.ty.shape];
        let starts = self.clamped_starts(&args[2..], shapes[0], shapes[1])?;
        let place = |this: &mut Self, at: &Index| Ok((this.builder.bool(true), this.embed(at, shapes, axes, &starts)));
        let positions = Positions { are_static: false, are_distinct: true };
        Ok(self.update(&args[..1], &args[1..2], None, &place, positions)?.remove(0))
    }

    pub fn scatter(&mut self, indexing: &Indexing, args: &[Tensor], combiner: &Region) -> Result<Vec<Tensor>> {
        let count = args.len() / 2;
        let (operands, indices, updates) = (&args[..count], &args[count], &args[count + 1..]);
        let shapes = [&*updates[0].ty.shape, &operands[0].ty.shape];
        let place = |this: &mut Self, at: &Index| this.locate(at, shapes, indexing, indices);
        let combiner = Some(combiner).filter(|region| region.returns[..] != region.params[count..]);
        let are_static = match &indices.node.form {
            Form::Splat(value) => self.are_constant(&[*value]),
            Form::Values(values, _) => self.are_constant(values),
            _ => false,
        };
        let is_one_window = indices.len() == indexing.starts.len() && indices.len() > 0;
        self.update(operands, updates, combiner, &place, Positions { are_static, are_distinct: is_one_window })
    }

    fn update(
        &mut self,
        operands: &[Tensor],
        updates: &[Tensor],
        combiner: Option<&Region>,
        place: &Place<Self>,
        positions: Positions,
    ) -> Result<Vec<Tensor>> {
        let (count, len) = (updates[0].len(), operands[0].len());
        let stays_dissolved =
            len <= TINY && count <= TINY * TINY / len || positions.are_static && len <= self.dissolved;
        let sees_earlier = combiner.is_some() && !positions.are_distinct;
        if count > self.dissolved || sees_earlier && count > PENDING_WRITES / 2 && !stays_dissolved {
            return self.update_in_place(operands, updates, combiner, place);
        }
        let (mut results, mut writes) = (operands.to_vec(), vec![Vec::new(); operands.len()]);
        for at in (0..count).map(Index::at) {
            let (when, position) = place(self, &at)?;
            let mut values = self.read_each(updates, &at)?;
            if let Some(combiner) = combiner {
                let old = self.read_each(&results, &position)?;
                values = self.call(combiner, &[old, values].concat())?;
            }
            for ((result, writes), value) in results.iter_mut().zip(&mut writes).zip(values) {
                writes.push(Write { when, position: position.clone(), value });
                if sees_earlier || at.offset == count - 1 {
                    *result = self.patch(result, std::mem::take(writes))?;
                }
            }
        }
        Ok(results)
    }

    fn update_in_place(
        &mut self,
        operands: &[Tensor],
        updates: &[Tensor],
        combiner: Option<&Region>,
        place: &Place<Self>,
    ) -> Result<Vec<Tensor>> {
        // An update computed from the operand, and read after the claim, would keep the operand's whole twin alive.
        for update in updates {
            if matches!(update.node.form, Form::Lazy(_)) && !update.node.is_direct && update.len() < operands[0].len() {
                self.store(update)?;
            }
        }
        let arrays = operands.iter().map(|operand| self.claim(operand)).collect::<Result<Vec<_>>>()?;
        let shape = &updates[0].ty.shape;
        self.for_each(shape, updates[0].unrolling(), &mut |this, coordinates| {
            let at = Index::flatten(coordinates, shape);
            let (when, position) = place(this, &at)?;
            let mut values = this.read_each(updates, &at)?;
            if let Some(combiner) = combiner {
                let cell = position.value(&mut this.builder);
                let load =
                    |(new, &array): (&Scalar, &ArrayId)| Scalar::load(&mut this.builder, new.dtype(), array, cell);
                let old = values.iter().zip(&arrays).map(load).collect();
                values = this.call(combiner, &[old, values].concat())?;
            }
            for (&array, value) in arrays.iter().zip(values) {
                this.write(array, &Write { when, position: position.clone(), value });
            }
            Ok(())
        })?;
        Ok(arrays.into_iter().zip(operands).map(|(array, operand)| self.seal(array, &operand.ty)).collect())
    }

    fn patch(&mut self, tensor: &Tensor, mut writes: Vec<Write>) -> Result<Tensor> {
        writes.retain(|write| self.builder.bits_of(write.when) != Some(0));
        let is_dissolved =
            matches!(tensor.node.form, Form::Values(..) | Form::Splat(_)) && tensor.len() <= self.dissolved;
        if tensor.len() <= TINY || is_dissolved && writes.iter().all(|write| write.position.fixed().is_some()) {
            let mut values = self.entries(tensor)?;
            for write in &writes {
                for (at, value) in
                    values.iter_mut().enumerate().take(write.position.last() + 1).skip(write.position.offset)
                {
                    *value = self.overwritten(*value, &Index::at(at), write);
                }
            }
            return Ok(self.values(&tensor.ty, values));
        }
        let pending = tensor.unpatched().1.len();
        // Ahead of an open branch the array beneath could only be copied; in the branch it can be overwritten.
        let depth = tensor.node.depth;
        let may_wait = depth < self.memory.depth() && !self.memory.loops_since(depth);
        let is_full = pending > 0 && pending + writes.len() > PENDING_WRITES;
        let must_settle = is_full && !may_wait || tensor.node.stored.get().is_some();
        let tensor =
            if must_settle && !matches!(tensor.node.form, Form::Memory) { &self.in_memory(tensor)? } else { tensor };
        let (base, earlier) = tensor.unpatched();
        Ok(self.patched(&base.reshaped(&tensor.ty), [earlier, &writes].concat()))
    }

    /// Makes the writes that a branch or a loop could not read through, while they can still be made in place. They
    /// stay pending if it also needs the array without them.
    pub fn settle_inputs(&mut self, op: &hlo::Op) -> Result<()> {
        let mut inputs = BTreeSet::new();
        op.for_each_input(&mut |id| _ = inputs.insert(id));
        let inputs: Vec<_> = inputs.into_iter().map(|id| self.get(id)).collect();
        for input in inputs.iter().filter(|input| input.unpatched().1.len() > PENDING_WRITES) {
            let base = input.unpatched().0;
            let shares_base = |other: &Tensor| !other.is(input) && other.unpatched().0.is(base);
            if self.memory.reusable(input).is_some() && !inputs.iter().any(shares_base) {
                self.store(input)?;
            }
        }
        Ok(())
    }

    fn patched(&self, base: &Tensor, writes: Vec<Write>) -> Tensor {
        let (cost, is_direct) = (base.node.cost + writes.len().min(PENDING_WRITES), base.node.is_direct);
        let is_direct = is_direct && writes.len() <= PENDING_WRITES;
        self.tensor(&base.ty, Form::Patched(base.clone(), writes), cost, is_direct)
    }

    /// A choice between two arrays as wholes, if it is known or they differ only by pending writes.
    pub fn select_whole(&mut self, args: &[Tensor]) -> Option<Tensor> {
        let (condition, if_true, if_false) = (args[0].splat()?.value(), &args[1], &args[2]);
        if if_true.ty != if_false.ty || if_true.len() < args[0].len() {
            return None;
        }
        if let Some(bits) = self.builder.bits_of(condition) {
            return Some(if bits == 0 { if_false } else { if_true }.clone());
        }
        let ((base, ours), (other_base, theirs)) = (if_true.unpatched(), if_false.unpatched());
        if !base.is(other_base) {
            return None;
        }
        let common = ours.iter().zip(theirs).take_while(|(a, b)| a == b).count();
        let mut writes = ours[..common].to_vec();
        for (side, truth) in [(ours, true), (theirs, false)] {
            for write in &side[common..] {
                let taken = if truth { condition } else { self.builder.apply(Op::Not, &[condition]) };
                writes.push(Write { when: self.builder.apply(Op::And, &[write.when, taken]), ..write.clone() });
            }
        }
        let base = base.reshaped(&if_true.ty);
        Some(if writes.is_empty() { base } else { self.patched(&base, writes) })
    }

    /// Adds each entry of a term to a sum, if `when` holds.
    pub fn accumulate(&mut self, sum: ArrayId, term: &Tensor, steps: &[Step], when: Value) -> Result<()> {
        self.for_each(&term.ty.shape, term.unrolling(), &mut |this, coordinates| {
            let position = Index::flatten(coordinates, &term.ty.shape);
            let mut write = Write { when, value: this.read(term, &position)?, position };
            steps.iter().try_for_each(|step| this.take_step(&mut write, step))?;
            let zero = Scalar::zero(&mut this.builder, write.value.dtype());
            let (value, at) =
                (select(&mut this.builder, write.when, write.value, zero), write.position.value(&mut this.builder));
            if value != zero {
                value.store(&mut this.builder, sum, at);
            }
            Ok(())
        })
    }

    fn take_step(&mut self, write: &mut Write, step: &Step) -> Result<()> {
        let read = |this: &mut Self, id| {
            let tensor = this.get(id);
            if tensor.ty.rank() == 0 { this.scalar(&tensor) } else { this.read(&tensor, &write.position) }
        };
        let mut counts = self.builder.bool(true);
        match step {
            Step::Apply(op, other) => {
                let other = other.map(|id| read(self, id)).transpose()?;
                write.value = op.apply(&mut self.builder, &[&[write.value], other.as_slice()].concat())?;
            }
            Step::Scale(op, bytes) => {
                let factor = Scalar::from_bytes(&mut self.builder, write.value.dtype(), bytes);
                write.value = op.apply(&mut self.builder, &[write.value, factor])?;
            }
            Step::Keep(predicate, truth) => {
                let predicate = read(self, *predicate)?.value();
                counts = if *truth { predicate } else { self.builder.apply(Op::Not, &[predicate]) };
            }
            Step::Embed([from, to], axes, starts) => {
                let starts = self.clamped_starts(&self.get_all(starts), from, to)?;
                write.position = self.embed(&write.position, [from, to], axes, &starts);
            }
            Step::Scatter([from, to], indexing, indices) => {
                (counts, write.position) = self.locate(&write.position, [from, to], indexing, &self.get(*indices))?;
            }
        }
        write.when = self.builder.apply(Op::And, &[write.when, counts]);
        Ok(())
    }
}
