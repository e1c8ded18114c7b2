//! Signatures such as `(m,n),(n)->(m)`: binds their names to sizes, and broadcasts what is left over into a batch.

use std::fmt::{self, Display};

use smallvec::SmallVec;

use crate::attribute::missing;
use crate::const_slices::count;
use crate::definition::Definition;
use crate::info::Label;
use crate::raw::Side;
use crate::{BufferInfo, Inputs, Result};

pub(crate) type Dims = SmallVec<[usize; 4]>;

pub struct Signature {
    pub text: &'static str,
    pub operands: &'static [&'static [Dim]],
    pub results: &'static [&'static [Dim]],
}

#[derive(Clone, Copy)]
pub enum Dim {
    Fixed(usize),
    Named(&'static str),
}

impl Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.fmt(f),
        }
    }
}

impl Definition {
    /// The signature's entry for a parameter.
    #[inline]
    pub(crate) const fn core(&self, side: Side, index: usize) -> &'static [Dim] {
        let Some(signature) = &self.signature else { return &[] };
        let entries = if matches!(side, Side::Operands) { signature.operands } else { signature.results };
        let position = count!(earlier in self.params().split_at(index).0, earlier.kind.is_on(side));
        if position < entries.len() { entries[position] } else { &[] }
    }
}

/// The sizes that a call gives to a signature.
pub(crate) struct Binding {
    pub batch: Dims,
    /// Each name, with its size and the parameter that set it.
    sizes: SmallVec<[(&'static str, usize, Label); 4]>,
}

impl Binding {
    pub fn new(inputs: &Inputs<'_>) -> Result<Self> {
        let mut binding = Self { batch: Dims::new(), sizes: SmallVec::new() };
        for (index, param) in inputs.definition.params().iter().enumerate() {
            let is_dimension = |core: &&[Dim]| core.iter().any(|dim| matches!(dim, Dim::Named(n) if *n == param.name));
            let mut cores = inputs.definition.signature.iter().flat_map(|s| s.operands.iter().chain(s.results));
            if param.is_integer() && cores.any(is_dimension) {
                let size = inputs.parse(index)?.ok_or_else(|| missing(param.name))?;
                binding.sizes.push((param.name, size, inputs.label(index, 0)));
            }
        }
        for index in 0..inputs.definition.params().len() {
            for whole in inputs.each(Side::Operands, index) {
                let whole = whole?;
                let element = inputs.element_of(whole, Side::Operands, index)?;
                binding.bind(inputs.definition.core(Side::Operands, index), element.dims, element.label)?;
                binding.broadcast(&whole, whole.rank() - element.rank())?;
            }
        }
        Ok(binding)
    }

    fn size(&self, name: &str) -> Option<(usize, Label)> {
        self.sizes.iter().find(|(bound, ..)| *bound == name).map(|&(_, size, from)| (size, from))
    }

    fn bind(&mut self, core: &[Dim], dims: &[usize], label: Label) -> Result<()> {
        for (axis, (&dim, &size)) in core.iter().zip(dims).enumerate() {
            let expected = match dim {
                Dim::Fixed(expected) if expected != size => expected.to_string(),
                Dim::Fixed(_) => continue,
                Dim::Named(name) => match self.size(name) {
                    Some((expected, from)) if expected != size => format!("{expected} ({name}, from {from})"),
                    Some(_) => continue,
                    None => {
                        self.sizes.push((name, size, label));
                        continue;
                    }
                },
            };
            return Err(match core.len() - axis {
                1 => label.error(format_args!("has trailing dimension {size}, expected {expected}")),
                from_end => label.error(format_args!("has size {size} along axis -{from_end}, expected {expected}")),
            });
        }
        Ok(())
    }

    /// Widens the batch by NumPy's rule.
    fn broadcast(&mut self, operand: &BufferInfo<'_>, batch_rank: usize) -> Result<()> {
        let own = &operand.dims[..batch_rank];
        if own.iter().rev().zip(self.batch.iter().rev()).any(|(&own, &all)| own != all && own != 1 && all != 1) {
            let complaint = format!("has batch shape {own:?}, which does not broadcast with {:?}", self.batch);
            return Err(operand.label.error(complaint));
        }
        self.batch.insert_from_slice(0, &own[..own.len().saturating_sub(self.batch.len())]);
        for (all, &own) in self.batch.iter_mut().rev().zip(own.iter().rev()).filter(|(all, _)| **all == 1) {
            *all = own;
        }
        Ok(())
    }

    /// The whole shape of a result. `given` is the shape of one element of it, where a rule has said so.
    pub fn result(&mut self, core: &[Dim], given: Option<&[usize]>, label: Label) -> Result<Dims> {
        if let Some(dims) = given {
            if dims.len() != core.len() {
                return Err(label.error(format_args!("would have shape {dims:?}, which the signature does not allow")));
            }
            self.bind(core, dims, label)?;
        }
        let size = |dim: &Dim| match *dim {
            Dim::Fixed(size) => Ok(size),
            Dim::Named(name) => {
                let unbound = || label.error(format_args!("has the dimension {name}, which no argument sets"));
                self.size(name).map(|(size, _)| size).ok_or_else(unbound)
            }
        };
        self.batch.iter().copied().map(Ok).chain(core.iter().map(size)).collect()
    }
}
