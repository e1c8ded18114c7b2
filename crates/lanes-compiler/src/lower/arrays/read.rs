//! How an entry is read from each form of array.

use super::Arrays;
use super::index::{Index, Summand};
use super::tensor::{Contents, Form, Node, Tensor, Write, select, weight};
use crate::Way;
use crate::error::Result;
use crate::ir::Op;
use crate::scalar::Scalar;
use crate::thresholds::writes::{self, CHOICES_PER_STORE, FIRST_READS};

impl Arrays {
    /// The only entry.
    pub fn scalar(&mut self, tensor: &Tensor) -> Result<Scalar> {
        self.read(tensor, &Index::at(0))
    }

    pub fn entries(&mut self, tensor: &Tensor) -> Result<Vec<Scalar>> {
        match &tensor.node.form {
            Form::Values(values, _) => self.spend(values.len() / 32).map(|()| values.clone()),
            _ => (0..tensor.len()).map(|at| self.read(tensor, &Index::at(at))).collect(),
        }
    }

    pub fn read_each(&mut self, tensors: &[Tensor], position: &Index) -> Result<Vec<Scalar>> {
        tensors.iter().map(|tensor| self.read(tensor, position)).collect()
    }

    pub fn read_at(&mut self, tensor: &Tensor, coordinates: &[Index]) -> Result<Scalar> {
        self.read(tensor, &Index::flatten(coordinates, &tensor.ty.shape))
    }

    pub fn read(&mut self, tensor: &Tensor, position: &Index) -> Result<Scalar> {
        self.spend(1)?;
        if let Some((stretch, at, value)) = &*tensor.node.last.borrow()
            && (*stretch, at) == (self.memory.stretch, position)
        {
            return Ok(*value);
        }
        let value = self.read_anew(tensor, position)?;
        if !matches!(tensor.node.form, Form::Splat(_) | Form::Values(..)) {
            tensor.node.last.replace(Some((self.memory.stretch, position.clone(), value)));
        }
        Ok(value)
    }

    fn read_anew(&mut self, tensor: &Tensor, position: &Index) -> Result<Scalar> {
        let node = &*tensor.node;
        match (&node.form, node.stored.get()) {
            (Form::Splat(value), _) => return Ok(*value),
            (Form::Values(values, _), _) if position.reach() <= self.thresholds.cheap_choice => {
                return Ok(self.choose(values, position.offset, &position.terms));
            }
            (Form::Values(_, Some(recipe)), _) => return recipe(self, position),
            (Form::Lazy(lazy), None) => return (lazy.recipe)(self, position),
            (Form::Values(values, None), None) if !node.is_direct && self.choosing_pays(tensor, position) => {
                node.choices.set(node.choices.get() + position.reach());
                return Ok(self.choose(values, position.offset, &position.terms));
            }
            (Form::Patched(base, writes), None) if self.may_look_through(node, writes) => {
                node.choices.set(node.choices.get() + weight(writes));
                let old = self.read(base, position)?;
                return writes.iter().try_fold(old, |old, write| self.overwritten(old, position, write));
            }
            _ => {}
        }
        let buffer = self.store(tensor)?;
        let (array, at) = (self.memory.address(buffer), position.value(&mut self.builder));
        Ok(Scalar::load(&mut self.builder, tensor.ty.dtype, array, at))
    }

    /// The entry at a position after a write, given what it was before.
    pub fn overwritten(&mut self, old: Scalar, position: &Index, write: &Write) -> Result<Scalar> {
        let (is_there, new) = match &write.contents {
            Contents::Entry(value) => (write.position.equals(&mut self.builder, position), *value),
            Contents::Run(run) => {
                let (is_inside, within) = position.past(&mut self.builder, &write.position, run.len() - 1);
                (is_inside, self.read(run, &within)?)
            }
        };
        let hit = self.builder.apply(Op::And, &[write.when, is_there]);
        Ok(select(&mut self.builder, hit, new, old))
    }

    fn may_look_through(&self, node: &Node, writes: &[Write]) -> bool {
        let is_early = node.choices.get() < FIRST_READS * weight(writes);
        weight(writes) <= writes::PENDING || is_early && !self.memory.loops_since(node.depth)
    }

    /// Choosing beats storing the array, until it has cost as much; in a loop, it soon would have.
    fn choosing_pays(&self, tensor: &Tensor, position: &Index) -> bool {
        let choices = tensor.node.choices.get().saturating_add(position.reach());
        let is_repeated = self.memory.loops_since(tensor.node.depth);
        let is_tiny = position.reach().max(tensor.len()) <= self.thresholds.tiny && self.thresholds.way == Way::Across;
        is_tiny || !is_repeated && choices <= CHOICES_PER_STORE * tensor.len()
    }

    pub fn choose(&mut self, values: &[Scalar], offset: usize, terms: &[Summand]) -> Scalar {
        let Some((term, rest)) = terms.split_first() else { return values[offset] };
        let first = self.choose(values, offset, rest);
        (1..=term.last).fold(first, |earlier, count| {
            let candidate = self.choose(values, offset + count * term.stride, rest);
            let count = self.builder.constant(self.builder.ty(term.value), count as u64);
            let hit = self.builder.apply(Op::Eq, &[term.value, count]);
            select(&mut self.builder, hit, candidate, earlier)
        })
    }
}
