//! The forms that an array takes while it is lowered.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::Lowerer;
use super::index::Index;
use crate::error::Result;
use crate::hlo::TensorType;
use crate::ir::{ArrayId, Builder, Value};
use crate::scalar::{Parts, Scalar};

/// Choosing among this many values costs no more than a load.
pub const CHEAP_CHOICE: usize = 8;
/// An array this small stays in values however it is indexed.
pub const TINY: usize = 16;
/// How many writes a read may look through.
pub const PENDING_WRITES: usize = 16;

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
    pub choices: Cell<usize>,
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

/// Computes the entry at a row-major position.
pub type Recipe = Rc<dyn Fn(&mut Lowerer, &Index) -> Result<Scalar>>;

pub struct Lazy {
    pub recipe: Recipe,
    /// For an elementwise operation: every array that it reads at the same position, at any remove, by address and
    /// with its own share of the cost. One that is reached in two ways is computed once, thanks to `last`.
    pub fused: Vec<(usize, usize)>,
    /// The latest read, and the stretch of code that it is in.
    pub last: RefCell<Option<(usize, Index, Scalar)>>,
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
}
