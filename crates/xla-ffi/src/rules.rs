//! The rules for the shapes and dtypes of results.
//!
//! Python asks [`Rules::infer`] while it traces. Since a raw call may claim any results, each execution goes through
//! [`Rules::verify`], which holds them to the same rules.

use smallvec::{SmallVec, smallvec};

use crate::attribute::{AttributeType, missing};
use crate::definition::{Arity, DtypeRule, Param, Role, ShapeRule, Variant};
use crate::raw::Side;
use crate::signature::{Binding, Dims};
use crate::{BufferInfo, DType, Error, Inputs, Result, Scalar, check, ensure};

/// What a shape function can return: one shape, or one for each buffer of a list.
#[diagnostic::on_unimplemented(message = "a shape function returns `Result<Vec<usize>>`, not `Result<{Self}>`")]
pub trait Shapes {
    fn into_shapes(self) -> Vec<Vec<usize>>;
}

impl Shapes for Vec<usize> {
    fn into_shapes(self) -> Vec<Vec<usize>> {
        vec![self]
    }
}

impl Shapes for Vec<Vec<usize>> {
    fn into_shapes(self) -> Self {
        self
    }
}

/// The dtype and the dimensions of each buffer of one result parameter.
pub(crate) type ResultTypes = Vec<(DType, Dims)>;

pub(crate) struct Rules<'a> {
    inputs: Inputs<'a>,
    pub variant: &'static Variant,
    binding: Option<Binding>,
}

impl<'a> Rules<'a> {
    #[inline]
    pub fn new(inputs: Inputs<'a>) -> Result<Self> {
        let variant = match inputs.definition.variants {
            [only] => only,
            _ => dispatch(&inputs)?,
        };
        let binding = inputs.definition.signature.as_ref().map(|_| Binding::new(&inputs)).transpose()?;
        Ok(Self { inputs, variant, binding })
    }

    /// The shape of the batch: empty without a signature.
    #[inline]
    pub fn batch(&self) -> &[usize] {
        self.binding.as_ref().map_or(&[], |binding| &binding.batch)
    }

    /// Checks the operands and attributes, as decoding will, and gives the types of each result parameter.
    pub fn infer(&mut self) -> Result<Vec<ResultTypes>> {
        let params = self.variant.params;
        (0..params.len()).try_for_each(|index| self.check_input(index))?;
        let results = params.iter().enumerate().filter(|(_, param)| param.kind.is_on(Side::Results));
        let infer = |(index, param): (usize, &Param)| {
            let no_rule = |what| {
                let name = param.name;
                Error::unimplemented(format!("no rule gives the {what} of {name}; add #[result(...)] or a signature"))
            };
            let shapes = self.shapes(index)?.ok_or_else(|| no_rule("shape"))?;
            let typed = |(position, dims)| Ok((self.dtype(index, position)?.ok_or_else(|| no_rule("dtype"))?, dims));
            shapes.into_iter().enumerate().map(typed).collect()
        };
        results.map(infer).collect()
    }

    fn check_input(&self, index: usize) -> Result<()> {
        let param = &self.variant.params[index];
        if let Some(kind) = param.kind.attribute_type() {
            return match self.inputs.value(index) {
                Some(value) if self.inputs.axes(index, value)?.is_some() || kind.admits(value) => Ok(()),
                Some(value) => Err(value.mismatch(param.name, kind)),
                None if param.kind.arity == Arity::Optional => Ok(()),
                None => Err(missing(param.name)),
            };
        }
        for buffer in self.inputs.each(Side::Operands, index) {
            let buffer = self.inputs.element_of(buffer?, Side::Operands, index)?;
            param.kind.dtype.map_or(Ok(()), |dtype| check::dtype(&buffer, dtype))?;
            check::max_rank(&buffer, if param.kind.is_scalar { 0 } else { usize::MAX })?;
        }
        Ok(())
    }

    /// Holds the frame's results to the rules that exist. Decoding checks the rest.
    #[inline]
    pub fn verify(&mut self) -> Result<()> {
        for (index, param) in self.variant.params.iter().enumerate() {
            let has_rule = self.binding.is_some() || param.shape.is_some() || param.dtype.is_some();
            if has_rule && param.kind.is_on(Side::Results) {
                self.verify_result(index)?;
            }
        }
        Ok(())
    }

    fn verify_result(&mut self, index: usize) -> Result<()> {
        let shapes = self.shapes(index)?;
        let results = self.inputs.each(Side::Results, index);
        if let Some(shapes) = &shapes {
            let (name, expected, count) = (self.variant.params[index].name, shapes.len(), results.len());
            ensure!(count == expected, "{name} has {count} buffers, expected {expected}");
        }
        for (position, result) in results.enumerate() {
            let result = result?;
            shapes.as_ref().map_or(Ok(()), |shapes| check::dims(&result, &shapes[position]))?;
            self.dtype(index, position)?.map_or(Ok(()), |dtype| check::dtype(&result, dtype))?;
        }
        Ok(())
    }

    fn shapes(&mut self, index: usize) -> Result<Option<SmallVec<[Dims; 1]>>> {
        let (inputs, param) = (&self.inputs, &self.variant.params[index]);
        let shapes_of = |source| {
            let dims = |buffer: Result<_>| Ok(inputs.element_of(buffer?, Side::Operands, source)?.dims.into());
            inputs.each(Side::Operands, source).map(dims).collect::<Result<SmallVec<[Dims; 1]>>>()
        };
        let mut shapes = match (&param.shape, param.kind.role) {
            (Some(ShapeRule::Of(source)), _) => Some(shapes_of(*source)?),
            (Some(ShapeRule::Function(shapes)), _) => Some(shapes(inputs)?.into_iter().map(Dims::from).collect()),
            (None, Role::InPlace) => Some(shapes_of(index)?),
            (None, _) => param.kind.is_scalar.then(|| smallvec![Dims::new()]),
        };
        match (&mut shapes, param.kind.arity) {
            // One result that is like a list is like its first buffer.
            (Some(shapes), Arity::One | Arity::Optional) if shapes.len() > 1 => shapes.truncate(1),
            (Some(shapes), Arity::One) => {
                ensure!(!shapes.is_empty(), "{} takes its shape from an absent argument", param.name);
            }
            _ => {}
        }
        let Some(binding) = &mut self.binding else { return Ok(shapes) };
        let (core, given) = (inputs.definition.core(Side::Results, index), shapes.as_ref().map(|all| &all[0][..]));
        Ok(Some(smallvec![binding.result(core, given, inputs.label(index, 0))?]))
    }

    fn dtype(&self, index: usize, position: usize) -> Result<Option<DType>> {
        let declared = self.variant.params[index].kind.dtype;
        match (declared, ruled_dtype(&self.inputs, index, position)?) {
            (Some(declared), Some(ruled)) if declared != ruled => Err(self
                .inputs
                .label(index, position)
                .error(format_args!("would have dtype {ruled}, expected {declared}"))),
            (declared, ruled) => Ok(declared.or(ruled)),
        }
    }
}

fn ruled_dtype(inputs: &Inputs<'_>, index: usize, position: usize) -> Result<Option<DType>> {
    let params = inputs.definition.params();
    let sources = match params[index].dtype {
        None => return Ok(None),
        Some(DtypeRule::Fixed(dtype)) => return Ok(Some(dtype)),
        Some(DtypeRule::Of(sources)) => sources,
    };
    let dtype_of = |&source: &usize| match params[source].kind.attribute_type() {
        Some(AttributeType::Scalar) => Ok(inputs.parse(source)?.map(Scalar::dtype)),
        Some(_) => inputs.parse(source),
        None => {
            let span = inputs.span(Side::Operands, source);
            let position = position.min(span.len().saturating_sub(1));
            let buffer = |slot| inputs.frame.buffer(Side::Operands, slot, inputs.label(source, position));
            span.clone().nth(position).map(|slot| Ok(buffer(slot)?.info.dtype)).transpose()
        }
    };
    let absent = || Err(inputs.label(index, position).error("takes its dtype from an absent argument"));
    sources.iter().map(dtype_of).find(|dtype| *dtype != Ok(None)).unwrap_or_else(absent)
}

/// Picks the variant by the first operand of the generic type, or failing that by the first such result.
fn dispatch(inputs: &Inputs<'_>) -> Result<&'static Variant> {
    let definition = inputs.definition;
    let generic = || (0..definition.params().len()).filter(|&index| definition.is_generic(index));
    let variant = |dtype, label: crate::info::Label| {
        definition.variants.iter().find(|variant| variant.dtype == Some(dtype)).ok_or_else(|| {
            let names: Vec<_> = definition.variants.iter().filter_map(|v| Some(v.dtype?.name())).collect();
            label.error(format_args!("has dtype {dtype}, expected {}", names.join(" or ")))
        })
    };

    let mut operands = generic().flat_map(|index| inputs.each(Side::Operands, index));
    if let Some(first) = operands.next().transpose()? {
        let chosen = variant(first.dtype, first.label)?;
        return operands.try_for_each(|other| check::same_dtype(&other?, &first)).map(|()| chosen);
    }
    for index in generic().filter(|&index| definition.params()[index].is_result()) {
        let claimed = || inputs.each(Side::Results, index).next()?.ok().as_ref().map(BufferInfo::dtype);
        if let Some(dtype) = ruled_dtype(inputs, index, 0)?.or_else(claimed) {
            return variant(dtype, inputs.label(index, 0));
        }
    }
    Err(Error::invalid_argument("no argument says which dtype to use"))
}
