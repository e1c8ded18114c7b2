//! Walks a handler's parameters and the call frame side by side.

use crate::attribute::{Value, missing};
use crate::definition::{Arity, Definition, Kind, Param, Role};
use crate::info::Label;
use crate::parameter::Parameter;
use crate::raw::Frame;
use crate::raw::borrow::Lender;
use crate::{Attribute, Result, Scratch, ensure};

/// A call whose parameters are being decoded.
pub struct Call<'a> {
    pub(crate) definition: &'static Definition,
    pub(crate) frame: Frame<'a>,
    pub(crate) lender: Lender<'a>,
    pub(crate) scratch: Option<&'a mut Scratch>,
    params: &'static [Param],
    /// The index in `params` of the one being decoded.
    current: usize,
    pub(crate) position: Option<u32>,
    operands: usize,
    results: usize,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn execute(
        definition: &'static Definition,
        frame: Frame<'a>,
        lender: Lender<'a>,
        scratch: &'a mut Scratch,
    ) -> Result<()> {
        let variant = &definition.variants[0];
        if definition.state().is_none() {
            for name in frame.attribute_names() {
                let is_known = variant.params.iter().any(|param| param.name.as_bytes() == name);
                ensure!(is_known, "there is no attribute {}", String::from_utf8_lossy(name));
            }
        }
        let (operands, results) = (frame.operand_count(), frame.result_count());
        for (what, count, side) in
            [("operands", operands, Kind::is_operand as fn(&Kind) -> bool), ("results", results, Kind::is_result)]
        {
            let params = || variant.params.iter().filter(|param| side(&param.kind));
            let least = params().filter(|param| param.kind.arity == Arity::One).count();
            let is_list = params().any(|param| param.kind.arity == Arity::List);
            ensure!(count >= least, "expected at least {least} {what}, got {count}");
            ensure!(is_list || count <= params().count(), "expected at most {} {what}, got {count}", params().count());
        }
        let (params, scratch) = (variant.params, Some(scratch));
        (variant.run)(&mut Self {
            definition,
            frame,
            lender,
            scratch,
            params,
            current: 0,
            position: None,
            operands,
            results,
        })
    }

    /// Decodes the next parameter.
    #[inline]
    pub fn next<P: Parameter<'a, On>, On>(&mut self) -> Result<P> {
        let value = P::decode(self);
        (self.current, self.position) = (self.current + 1, None);
        value
    }

    #[inline]
    pub(crate) fn label(&self) -> Label {
        Label { operation: &self.definition.name, name: &self.params[self.current].name, position: self.position }
    }

    /// How many values the current list or option has.
    pub(crate) fn count(&self) -> usize {
        let kind = &self.params[self.current].kind;
        let (total, side): (_, fn(&Kind) -> bool) = match kind.role {
            Role::Attribute(_) => return self.value().is_some().into(),
            Role::Result => (self.results, Kind::is_result),
            _ => (self.operands, Kind::is_operand),
        };
        total - self.params.iter().filter(|param| side(&param.kind) && param.kind.arity == Arity::One).count()
    }

    #[inline]
    fn value(&self) -> Option<Value<'a>> {
        let param = &self.params[self.current];
        self.frame.attribute(|name| name == param.name.as_bytes()).or(param.default)
    }

    #[inline]
    pub(crate) fn attribute<A: Attribute<'a>>(&self) -> Result<A> {
        let name = self.params[self.current].name;
        self.value().ok_or_else(|| missing(name))?.parse(name)
    }
}
