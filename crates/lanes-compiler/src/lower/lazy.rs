//! Arrays given by a recipe for each entry: which to dissolve, which to compute as they are read, and which to store.

use std::cell::RefCell;
use std::rc::Rc;

use super::Lowerer;
use super::index::Index;
use super::tensor::{CHEAP_CHOICE, Form, Lazy, Recipe, Tensor};
use crate::error::Result;
use crate::hlo::TensorType;
use crate::limits;
use crate::scalar::Scalar;

/// How many operations an entry may be computed through, however often it is read.
const CHEAP: usize = 32;
/// The same, if it will be read about once, or the array is too large to hold.
const COSTLY: usize = 512;
/// A larger table, or a cheap function of one, is not loaded whole on the chance that all of it is needed.
pub const SMALL_TABLE: usize = 256;

impl Lowerer<'_> {
    pub fn compute(&mut self, lazy: &Lazy, position: &Index) -> Result<Scalar> {
        if let Some((stretch, at, value)) = &*lazy.last.borrow()
            && (*stretch, at) == (self.memory.stretch, position)
        {
            return Ok(*value);
        }
        let value = (lazy.recipe)(self, position)?;
        lazy.last.replace(Some((self.memory.stretch, position.clone(), value)));
        Ok(value)
    }

    /// Whether an array whose entries each read one entry of each input may be computed as it is read.
    pub fn may_stay_lazy(ty: &TensorType, inputs: &[Tensor]) -> bool {
        cost_through(inputs) <= if ty.len() > limits::ARRAY_VALUES { COSTLY } else { CHEAP }
    }

    /// Such an array, in the form that suits its size.
    pub fn derive(&mut self, ty: &TensorType, inputs: &[Tensor], recipe: Recipe) -> Result<Tensor> {
        let (cost, is_direct) = (cost_through(inputs), are_direct(inputs));
        let is_table = is_direct && cost <= CHEAP;
        if ty.len() > self.dissolved || is_table && ty.len() > SMALL_TABLE {
            let lazy = self.lazy(ty, recipe, Vec::new(), cost, is_direct);
            return if Self::may_stay_lazy(ty, inputs) { Ok(lazy) } else { self.in_memory(&lazy) };
        }
        let values = (0..ty.len()).map(|at| recipe(self, &Index::at(at))).collect::<Result<Vec<_>>>()?;
        self.spend(values.len())?;
        if is_table && values.len() > CHEAP_CHOICE && !self.are_constant(&values) {
            return Ok(self.tensor(ty, Form::Values(values, Some(recipe)), cost, true));
        }
        Ok(self.values(ty, values))
    }

    /// As [`Lowerer::derive`], where each input is read at the entry's own position. A long chain of those, as in
    /// a large draw of random numbers, becomes one loop.
    pub fn derive_elementwise(&mut self, ty: &TensorType, inputs: &[Tensor], recipe: Recipe) -> Result<Tensor> {
        if ty.len() <= self.dissolved {
            return self.derive(ty, inputs, recipe);
        }
        let mut fused = Vec::new();
        for input in inputs {
            let beneath = if let Form::Lazy(lazy) = &input.node.form { &lazy.fused[..] } else { &[] };
            fused.push((Rc::as_ptr(&input.node).addr(), input.node.cost - total(beneath)));
            fused.extend(beneath);
        }
        fused.retain(|&(_, cost)| cost > 0);
        fused.sort_unstable();
        fused.dedup();
        let cost = 1 + total(&fused);
        let lazy = self.lazy(ty, recipe, fused, cost, are_direct(inputs));
        if cost <= COSTLY { Ok(lazy) } else { self.in_memory(&lazy) }
    }

    fn lazy(
        &self,
        ty: &TensorType,
        recipe: Recipe,
        fused: Vec<(usize, usize)>,
        cost: usize,
        is_direct: bool,
    ) -> Tensor {
        self.tensor(ty, Form::Lazy(Lazy { recipe, fused, last: RefCell::new(None) }), cost, is_direct)
    }

    /// Ends the chains of an operation's operands, unless it continues them outside any further loop.
    pub fn end_chains(&mut self, operands: &mut [Tensor], continues: bool) -> Result<()> {
        for operand in operands.iter_mut().filter(|operand| is_dearer_than(operand, CHEAP)) {
            if !continues || self.memory.loops_since(operand.node.depth) || operand.node.stored.get().is_some() {
                *operand = self.in_memory(operand)?;
            }
        }
        Ok(())
    }

    /// Stores those that would cost more to compute again for each of many reads than to load.
    pub fn prepare_to_reread(&mut self, tensors: &[Tensor]) -> Result<()> {
        let is_costly = |tensor: &&Tensor| is_dearer_than(tensor, if tensor.node.is_direct { 8 } else { 3 });
        tensors.iter().filter(is_costly).try_for_each(|tensor| self.store(tensor).map(drop))
    }
}

/// Whether an array is computed as it is read, at more than this cost, although it could be stored.
fn is_dearer_than(tensor: &Tensor, cost: usize) -> bool {
    tensor.node.cost > cost && matches!(tensor.node.form, Form::Lazy(_)) && tensor.len() <= limits::ARRAY_VALUES
}

fn are_direct(inputs: &[Tensor]) -> bool {
    inputs.iter().all(|input| input.node.is_direct)
}

fn cost_through(inputs: &[Tensor]) -> usize {
    1 + inputs.iter().map(|input| input.node.cost).sum::<usize>()
}

fn total(fused: &[(usize, usize)]) -> usize {
    fused.iter().map(|&(_, cost)| cost).sum()
}
