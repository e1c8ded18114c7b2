//! What `#[handler]` records about a function. Decoding, shape inference and the manifest all read this one record.

use serde::Serialize;

use crate::attribute::AttributeType;
use crate::call::Call;
use crate::const_slices::count;
use crate::export::Export;
use crate::raw::runtime::AnyState;
use crate::raw::{Platform, Side};
use crate::signature::Signature;
use crate::value::Value;
use crate::{Attributes, DType, Inputs, Result};

/// A function marked with [`#[handler]`](crate::handler), which implements this for a type of the function's name.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a handler", note = "mark the function with `#[handler]`")]
pub trait Handler {
    #[doc(hidden)]
    const DEFINITION: &'static Definition;
}

pub struct Definition {
    pub name: &'static str,
    /// The function's path in Rust.
    pub path: &'static str,
    /// The name that XLA knows the handler by.
    pub target: &'static str,
    pub doc: &'static str,
    pub platform: Platform,
    pub signature: Option<Signature>,
    // Functions, so that handlers can be each other's derivatives.
    pub vjp: Option<fn() -> Export>,
    pub jvp: Option<fn() -> Export>,
    /// One for each type that the function's type parameter stands for; never empty.
    pub variants: &'static [Variant],
}

pub struct Variant {
    /// The type parameter, if there is one.
    pub dtype: Option<DType>,
    pub params: &'static [Param],
    pub run: fn(&mut Call<'_>) -> Result<()>,
}

/// A parameter. It refers to others by their index.
pub struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<Value<'static>>,
    pub axis_of: Option<usize>,
    pub shape: Option<ShapeRule>,
    pub dtype: Option<DtypeRule>,
}

pub enum ShapeRule {
    Of(usize),
    /// Gives one shape for each buffer of the result.
    Function(fn(&Inputs<'_>) -> Result<Vec<Vec<usize>>>),
}

pub enum DtypeRule {
    /// That of the first of these operands and attributes that is present.
    Of(&'static [usize]),
    Fixed(DType),
}

/// What a parameter's type says about it.
#[derive(Clone, Copy)]
pub struct Kind {
    pub(crate) role: Role,
    pub(crate) arity: Arity,
    /// The element type, if this is a typed buffer.
    pub(crate) dtype: Option<DType>,
    /// Whether this is a buffer of rank 0.
    pub(crate) is_scalar: bool,
}

pub(crate) type BuildState = fn(&Attributes<'_>) -> Result<AnyState>;

#[derive(Clone, Copy)]
pub(crate) enum Role {
    Operand,
    Result,
    InPlace,
    Attribute(AttributeType),
    State(BuildState),
    Scratch,
    /// Something else that XLA provides, such as the pool.
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Arity {
    One,
    Optional,
    List,
}

impl Definition {
    /// The parameters, which differ between variants only in their dtypes.
    #[inline]
    pub const fn params(&self) -> &'static [Param] {
        self.variants[0].params
    }

    /// Whether a parameter's elements have the function's type parameter as their type.
    #[inline]
    pub(crate) fn is_generic(&self, index: usize) -> bool {
        self.variants.get(1).is_some_and(|other| other.params[index].kind.dtype != self.params()[index].kind.dtype)
    }

    pub(crate) fn state(&self) -> Option<BuildState> {
        self.params().iter().find_map(|param| if let Role::State(build) = param.kind.role { Some(build) } else { None })
    }

    #[inline(always)]
    pub(crate) const fn is_stateful(&self) -> bool {
        0 < count!(param in self.params(), matches!(param.kind.role, Role::State(_)))
    }

    /// The numbers of operands and of results, unless a list or an option makes them vary.
    pub(crate) const fn fixed_counts(&self) -> Option<(usize, usize)> {
        match count!(param in self.params(), param.kind.attribute_type().is_none() && !matches!(param.kind.arity, Arity::One))
        {
            0 => Some((self.buffers(Side::Operands), self.buffers(Side::Results))),
            _ => None,
        }
    }

    /// Whether there is a dtype to dispatch on, or a result to verify.
    pub(crate) const fn has_rules(&self) -> bool {
        let ruled = count!(param in self.params(), param.shape.is_some() || param.dtype.is_some());
        self.variants.len() > 1 || self.signature.is_some() || ruled > 0
    }

    #[inline(always)]
    pub(crate) fn declares(&self, attribute: &[u8]) -> bool {
        0 < count!(param in self.params(), match param.kind.role {
            Role::Attribute(_) => param.name.as_bytes() == attribute,
            _ => param.is_counted_by(attribute),
        })
    }
}

impl Param {
    /// Whether `attribute` is `num_<name>`, which says how many buffers a list or an option has.
    #[inline]
    pub(crate) fn is_counted_by(&self, attribute: &[u8]) -> bool {
        self.kind.arity != Arity::One && attribute.strip_prefix(b"num_") == Some(self.name.as_bytes())
    }
}

impl Kind {
    pub(crate) const fn new(role: Role) -> Self {
        Self { role, arity: Arity::One, dtype: None, is_scalar: false }
    }

    pub(crate) const fn typed(role: Role, dtype: DType) -> Self {
        Self { dtype: Some(dtype), ..Self::new(role) }
    }

    #[inline]
    pub const fn is_on(&self, side: Side) -> bool {
        matches!(
            (self.role, side),
            (Role::InPlace, _) | (Role::Operand, Side::Operands) | (Role::Result, Side::Results)
        )
    }

    #[inline]
    pub const fn attribute_type(&self) -> Option<AttributeType> {
        if let Role::Attribute(kind) = self.role { Some(kind) } else { None }
    }
}
