//! The forms that an array takes while it is lowered, and how an entry is read from each.

use std::cell::Cell;
use std::rc::Rc;

use super::Lowerer;
use super::index::{Index, Term};
use super::lazy::{Lazy, Recipe};
use super::memory::Buffer;
use crate::error::Result;
use crate::hlo::TensorType;
use crate::ir::{Builder, Op, Value};
use crate::scalar::{Parts, Scalar};

/// Choosing among this many values costs no more than a load.
pub const CHEAP_CHOICE: usize = 8;
/// An array this small stays in values however it is indexed.
pub const TINY: usize = 16;
/// A store costs about as much as choosing among this many values.
const CHOICES_PER_STORE: usize = 5;
/// How many writes a read may look through.
pub const PENDING_WRITES: usize = 16;
/// How many reads may look through more, since they may be deciding whether the writes are kept.
const FIRST_READS: usize = 2;

/// An immutable array. Its contents are addressed by row-major position, so a reshape shares them.
#[derive(Clone)]
pub struct Tensor {
    pub ty: TensorType,
    pub node: Rc<Node>,
}

pub struct Node {
    pub form: Form,
    /// How many blocks were open when it was made.
    pub depth: usize,
    /// Memory that holds the same contents, once something has needed that.
    pub stored: Cell<Option<Buffer>>,
    /// How many operations a read goes through.
    pub cost: usize,
    /// Whether a read at any position needs nothing but read-only memory.
    pub is_direct: bool,
    /// How many values or writes have been chosen among so far, to spare storing the array.
    choices: Cell<usize>,
}

impl Node {
    fn new(form: Form, depth: usize, cost: usize, is_direct: bool) -> Rc<Self> {
        Rc::new(Self { form, depth, stored: Cell::new(None), cost, is_direct, choices: Cell::new(0) })
    }
}

pub enum Form {
    /// One value for all entries.
    Splat(Scalar),
    /// Dissolved into values. The recipe, if it is kept, serves dynamic positions.
    Values(Vec<Scalar>, Option<Recipe>),
    /// Just what is `stored`.
    Memory,
    Lazy(Lazy),
    /// Another array with some entries replaced, later writes last. Nothing is written until the array has to be in
    /// memory, when the one beneath is usually dead and can be overwritten.
    Patched(Tensor, Vec<Write>),
}

#[derive(Clone, PartialEq)]
pub struct Write {
    pub when: Value,
    pub position: Index,
    pub value: Scalar,
}

impl Tensor {
    pub fn len(&self) -> usize {
        self.ty.len()
    }

    pub fn reshaped(&self, ty: &TensorType) -> Self {
        Self { ty: ty.clone(), node: self.node.clone() }
    }

    /// How many entries to unroll when going over all: dissolved ones can only be read cheaply at static positions.
    pub fn unrolling(&self) -> usize {
        if let Form::Values(values, _) = &self.node.form { values.len() } else { TINY }
    }

    pub fn splat(&self) -> Option<Scalar> {
        if let Form::Splat(value) = self.node.form { Some(value) } else { None }
    }

    /// The same contents, as seen in the memory that holds them.
    pub fn as_stored(&self, buffer: Buffer) -> Self {
        let node = Node::new(Form::Memory, self.node.depth, 1, buffer.is_read_only());
        node.stored.set(Some(buffer));
        Self { ty: self.ty.clone(), node }
    }

    pub fn is(&self, other: &Self) -> bool {
        let stored = self.node.stored.get();
        Rc::ptr_eq(&self.node, &other.node) || stored.is_some() && stored == other.node.stored.get()
    }

    /// The array beneath the writes that are still pending, and those writes.
    pub fn unpatched(&self) -> (&Self, &[Write]) {
        match &self.node.form {
            Form::Patched(base, writes) if self.node.stored.get().is_none() => (base, writes),
            _ => (self, &[]),
        }
    }
}

pub fn select(builder: &mut Builder, condition: Value, if_true: Scalar, if_false: Scalar) -> Scalar {
    let parts = if_true.parts().iter().zip(if_false.parts()).map(|(&a, &b)| builder.select(condition, a, b));
    Scalar::new(if_true.dtype(), &parts.collect::<Parts>())
}

impl Lowerer<'_> {
    pub fn tensor(&self, ty: &TensorType, form: Form, cost: usize, is_direct: bool) -> Tensor {
        Tensor { ty: ty.clone(), node: Node::new(form, self.memory.depth(), cost, is_direct) }
    }

    pub fn splat(&self, ty: &TensorType, value: Scalar) -> Tensor {
        self.tensor(ty, Form::Splat(value), 0, true)
    }

    pub fn values(&self, ty: &TensorType, values: Vec<Scalar>) -> Tensor {
        if !values.is_empty() && values.iter().all(|value| *value == values[0]) {
            return self.splat(ty, values[0]);
        }
        let is_constant = self.are_constant(&values);
        self.tensor(ty, Form::Values(values, None), 1, is_constant)
    }

    pub fn are_constant(&self, values: &[Scalar]) -> bool {
        values.iter().flat_map(Scalar::parts).all(|&part| self.builder.bits_of(part).is_some())
    }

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
        let node = &*tensor.node;
        match (&node.form, node.stored.get()) {
            (Form::Splat(value), _) => return Ok(*value),
            (Form::Values(values, _), _) if position.reach() <= CHEAP_CHOICE => {
                return Ok(self.choose(values, position.offset, &position.terms));
            }
            (Form::Values(_, Some(recipe)), _) => return recipe(self, position),
            (Form::Lazy(lazy), None) => return self.compute(lazy, position),
            (Form::Values(values, None), None) if !node.is_direct && self.choosing_pays(tensor, position) => {
                node.choices.set(node.choices.get() + position.reach());
                return Ok(self.choose(values, position.offset, &position.terms));
            }
            (Form::Patched(base, writes), None) if self.may_look_through(node, writes) => {
                node.choices.set(node.choices.get() + writes.len());
                let old = self.read(base, position)?;
                return Ok(writes.iter().fold(old, |old, write| self.overwritten(old, position, write)));
            }
            _ => {}
        }
        let buffer = self.store(tensor)?;
        let (array, at) = (self.memory.address(buffer), position.value(&mut self.builder));
        Ok(Scalar::load(&mut self.builder, tensor.ty.dtype, array, at))
    }

    /// The entry at a position after a write, given what it was before.
    pub fn overwritten(&mut self, old: Scalar, position: &Index, write: &Write) -> Scalar {
        let same = write.position.equals(&mut self.builder, position);
        let hit = self.builder.apply(Op::And, &[write.when, same]);
        select(&mut self.builder, hit, write.value, old)
    }

    fn may_look_through(&self, node: &Node, writes: &[Write]) -> bool {
        let is_early = node.choices.get() < FIRST_READS * writes.len();
        writes.len() <= PENDING_WRITES || is_early && !self.memory.loops_since(node.depth)
    }

    /// Choosing beats storing the array, until it has cost as much; in a loop, it soon would have.
    fn choosing_pays(&self, tensor: &Tensor, position: &Index) -> bool {
        let choices = tensor.node.choices.get().saturating_add(position.reach());
        let is_repeated = self.memory.loops_since(tensor.node.depth);
        position.reach() <= TINY && tensor.len() <= TINY || !is_repeated && choices <= CHOICES_PER_STORE * tensor.len()
    }

    pub fn choose(&mut self, values: &[Scalar], offset: usize, terms: &[Term]) -> Scalar {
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
