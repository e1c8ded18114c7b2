//! Adds to the results that are summed over the elements.

use std::slice::from_ref;

use super::Lowerer;
use super::arrays::index::Index;
use super::arrays::iterate::{Walk, Walker};
use super::arrays::tensor::{Tensor, select};
use crate::error::Result;
use crate::hlo::{Dot, Step, TensorType};
use crate::ir::{ArrayId, Op, Value};
use crate::scalar::Scalar;

/// One entry on its way to a sum.
struct Contribution {
    when: Value,
    position: Index,
    value: Scalar,
}

impl Lowerer<'_> {
    /// Adds each entry of a term to a sum, if `when` holds.
    pub fn accumulate(&mut self, sum: ArrayId, term: &Tensor, steps: &[Step], when: Value) -> Result<()> {
        let shape = &if steps.is_empty() { self.arrays.natural_shape(from_ref(term)) } else { term.ty.shape.to_vec() };
        self.for_each(shape, &Walk::independent(self.arrays.unrolled_over(term)), &mut |this, coordinates| {
            let position = Index::flatten(coordinates, shape);
            let mut entry = Contribution { when, value: this.arrays.read(term, &position)?, position };
            steps.iter().try_for_each(|step| this.take_step(&mut entry, step))?;
            let zero = Scalar::zero(&mut this.arrays.builder, entry.value.dtype());
            let (value, at) = (
                select(&mut this.arrays.builder, entry.when, entry.value, zero),
                entry.position.value(&mut this.arrays.builder),
            );
            if value != zero {
                value.store(&mut this.arrays.builder, sum, at);
            }
            Ok(())
        })
    }

    /// Adds a product to a sum, if `when` holds.
    pub fn accumulate_product(
        &mut self,
        sum: ArrayId,
        ty: &TensorType,
        dot: &Dot,
        args: &[Tensor],
        when: Value,
    ) -> Result<()> {
        let Some(invoke) = self.arrays.adding_routine(sum, ty, dot, args)? else {
            let product = self.arrays.dot(ty, dot, args, None)?;
            return self.accumulate(sum, &product, &[], when);
        };
        let add = &mut |this: &mut Self, arm: usize| {
            if arm == 1 {
                this.arrays.builder.invoke(invoke.clone());
            }
            Ok(Vec::new())
        };
        self.branch(when, 2, add).map(drop)
    }

    fn take_step(&mut self, entry: &mut Contribution, step: &Step) -> Result<()> {
        let read = |this: &mut Self, id| {
            let tensor = this.get(id);
            if tensor.ty.rank() == 0 { this.arrays.scalar(&tensor) } else { this.arrays.read(&tensor, &entry.position) }
        };
        let mut counts = self.arrays.builder.bool(true);
        match step {
            Step::Apply(op, other) => {
                let other = other.map(|id| read(self, id)).transpose()?;
                entry.value = op.apply(&mut self.arrays.builder, &[&[entry.value], other.as_slice()].concat())?;
            }
            Step::Scale(op, bytes) => {
                let factor = Scalar::from_bytes(&mut self.arrays.builder, entry.value.dtype(), bytes);
                entry.value = op.apply(&mut self.arrays.builder, &[entry.value, factor])?;
            }
            Step::Keep(predicate, truth) => {
                let predicate = read(self, *predicate)?.value();
                counts = if *truth { predicate } else { self.arrays.builder.apply(Op::Not, &[predicate]) };
            }
            Step::Embed([from, to], axes, starts) => {
                let starts = self.arrays.clamped_starts(&self.get_all(starts), from, to)?;
                entry.position = self.arrays.embed(&entry.position, [from, to], axes, &starts);
            }
            Step::Scatter([from, to], indexing, indices) => {
                (counts, entry.position) =
                    self.arrays.locate(&entry.position, [from, to], indexing, &self.get(*indices))?;
            }
        }
        entry.when = self.arrays.builder.apply(Op::And, &[entry.when, counts]);
        Ok(())
    }
}
