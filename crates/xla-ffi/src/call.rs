//! Walks a handler's parameters and the call frame side by side.

use crate::attribute::missing;
use crate::definition::{Definition, Role, Side};
use crate::info::Label;
use crate::raw::Frame;
use crate::raw::borrow::Lender;
use crate::rules::Rules;
use crate::signature::Dims;
use crate::{Attribute, Inputs, Result, Scratch};

/// A call whose parameters are being decoded.
pub struct Call<'a> {
    pub(crate) inputs: Inputs<'a>,
    pub(crate) lender: Lender<'a>,
    pub(crate) scratch: Option<&'a mut Scratch>,
    /// The shape of the batch, if there is a signature.
    pub(crate) batch: Dims,
    /// The parameter being decoded.
    pub(crate) index: usize,
    /// The buffer being decoded, if the parameter is a list.
    pub(crate) position: usize,
}

impl<'a> Call<'a> {
    // Inlined into each handler's entry, where the definition is a constant and the loops over it fold away.
    #[inline(always)]
    pub(crate) fn execute(
        definition: &'static Definition,
        frame: Frame<'a>,
        lender: Lender<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<()> {
        let inputs = Inputs::new(definition, frame)?.counted(Side::Results)?;
        let mut rules = Rules::new(inputs)?;
        rules.verify()?;
        let batch = Dims::from_slice(rules.batch());
        (rules.variant.run)(&mut Self { inputs, lender, scratch: Some(scratch), batch, index: 0, position: 0 })
    }

    /// Turns to a parameter.
    #[inline(always)]
    pub fn at(&mut self, index: usize) -> &mut Self {
        (self.index, self.position) = (index, 0);
        self
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        self.inputs.label(self.index, self.position)
    }

    /// How many values the current list or option has.
    pub(crate) fn count(&self) -> usize {
        match self.inputs.definition.params()[self.index].kind.role {
            Role::Attribute(_) => self.inputs.value(self.index).is_some().into(),
            Role::Result => self.inputs.span(Side::Results, self.index).len(),
            _ => self.inputs.span(Side::Operands, self.index).len(),
        }
    }

    #[inline]
    pub(crate) fn attribute<A: Attribute<'a>>(&self) -> Result<A> {
        self.inputs.parse(self.index)?.ok_or_else(|| missing(self.label().name))
    }
}
