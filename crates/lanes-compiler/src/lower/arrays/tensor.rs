//! The forms that an array takes while it is lowered.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::Arrays;
use super::index::Index;
use crate::error::Result;
use crate::hlo::TensorType;
use crate::ir::{ArrayId, Builder, Value};
use crate::scalar::{Parts, Scalar};
use crate::thresholds::writes;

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
    /// What a read costs, in simple instructions.
    pub cost: usize,
    /// Whether a read at any position needs nothing but read-only memory.
    pub is_direct: bool,
    /// Whether it is a pad or a concatenation, whose entries are only cheap in a loop that is cut at its edges.
    pub has_edges: Cell<bool>,
    /// How many values or writes have been chosen among so far, to spare storing the array.
    pub choices: Cell<usize>,
    /// The latest read, and the stretch of code that it is in.
    pub last: RefCell<Option<(usize, Index, Scalar)>>,
}

impl Node {
    fn new(form: Form, depth: usize, cost: usize, is_direct: bool) -> Rc<Self> {
        Rc::new(Self {
            form,
            depth,
            stored: Cell::new(None),
            cost,
            is_direct,
            has_edges: Cell::new(false),
            choices: Cell::new(0),
            last: RefCell::new(None),
        })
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

/// Computes the entry at a row-major position.
pub type Recipe = Rc<dyn Fn(&mut Arrays, &Index) -> Result<Scalar>>;

pub struct Lazy {
    pub recipe: Recipe,
    /// See [`Tensor::grain`].
    pub grain: Option<Rc<[usize]>>,
    /// For an elementwise operation: every array that it reads at the same position, at any remove, by address and
    /// with its own share of the cost. One that is reached in two ways is computed once, thanks to [`Node::last`].
    pub fused: Vec<(usize, usize)>,
}

/// Immutable contents, in an array.
#[derive(Clone, Copy, PartialEq)]
pub struct Buffer {
    pub array: ArrayId,
    /// Absent if the array is read-only.
    pub lease: Option<Lease>,
}

impl Buffer {
    pub fn is_read_only(self) -> bool {
        self.lease.is_none()
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Lease {
    /// The array holds the contents while it has this version.
    pub version: usize,
    pub twin: ArrayId,
    /// How many blocks were open when it was sealed.
    pub depth: usize,
}

#[derive(Clone, PartialEq)]
pub struct Write {
    pub when: Value,
    pub position: Index,
    pub contents: Contents,
}

#[derive(Clone)]
pub enum Contents {
    Entry(Scalar),
    /// Consecutive entries, such as a row, which stay as they are whatever is overwritten.
    Run(Tensor),
}

impl PartialEq for Contents {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Entry(a), Self::Entry(b)) => a == b,
            (Self::Run(a), Self::Run(b)) => a.is(b),
            _ => false,
        }
    }
}

/// How many writes of one entry these count for. A run is too many to look through for long.
pub fn weight(writes: &[Write]) -> usize {
    writes.iter().map(|write| if let Contents::Run(_) = write.contents { writes::PENDING + 1 } else { 1 }).sum()
}

impl Tensor {
    pub fn len(&self) -> usize {
        self.ty.len()
    }

    pub fn reshaped(&self, ty: &TensorType) -> Self {
        Self { ty: ty.clone(), node: self.node.clone() }
    }

    /// The shape by whose coordinates the entries are computed. `None` if a position serves as it is.
    pub fn grain(&self) -> Option<&Rc<[usize]>> {
        match &self.node.form {
            Form::Lazy(lazy) if self.node.stored.get().is_none() => lazy.grain.as_ref(),
            Form::Patched(base, _) if self.node.stored.get().is_none() => base.grain(),
            _ => None,
        }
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

impl Arrays {
    pub fn tensor(&self, ty: &TensorType, form: Form, cost: usize, is_direct: bool) -> Tensor {
        Tensor { ty: ty.clone(), node: Node::new(form, self.memory.depth(), cost, is_direct) }
    }

    pub fn splat(&self, ty: &TensorType, value: Scalar) -> Tensor {
        self.tensor(ty, Form::Splat(value), 0, true)
    }

    pub fn zeros(&mut self, types: &[&TensorType]) -> Vec<Tensor> {
        let zeros = |ty: &&TensorType| {
            let zero = Scalar::zero(&mut self.builder, ty.dtype);
            self.splat(ty, zero)
        };
        types.iter().map(zeros).collect()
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
}
