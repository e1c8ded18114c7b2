//! What `#[handler]` records about a function. Decoding, shape inference and the manifest all read this one record.

use serde::Serialize;

use crate::attribute::{AttributeType, Value};
use crate::call::Call;
use crate::raw::runtime::AnyState;
use crate::{Attributes, DType, Result};

/// A function marked with [`#[handler]`](crate::handler), which implements this for a type of the function's name.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a handler", note = "mark the function with `#[handler]`")]
pub trait Handler {
    #[doc(hidden)]
    const DEFINITION: &'static Definition;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Platform {
    Cpu,
    Cuda,
}

pub struct Definition {
    pub name: &'static str,
    /// The name that XLA knows the handler by.
    pub target: &'static str,
    pub doc: &'static str,
    pub platform: Platform,
    /// One for each type that the function's type parameter stands for; never empty.
    pub variants: &'static [Variant],
}

pub struct Variant {
    pub params: &'static [Param],
    pub run: fn(&mut Call<'_>) -> Result<()>,
}

pub struct Param {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Option<Value<'static>>,
}

/// What a parameter's type says about it.
#[derive(Clone, Copy)]
pub struct Kind {
    pub role: Role,
    pub arity: Arity,
    /// The element type, if this is a typed buffer.
    pub dtype: Option<DType>,
}

pub type BuildState = fn(&Attributes<'_>) -> Result<AnyState>;

#[derive(Clone, Copy)]
pub enum Role {
    Operand,
    Result,
    InPlace,
    Attribute(AttributeType),
    State(BuildState),
    /// Something that the library or XLA provides, such as the pool.
    Service,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Arity {
    One,
    Optional,
    List,
}

impl Definition {
    /// The parameters, which differ between variants only in their dtypes.
    #[inline]
    pub(crate) fn params(&self) -> &'static [Param] {
        self.variants[0].params
    }

    pub(crate) fn state(&self) -> Option<BuildState> {
        self.params().iter().find_map(|param| if let Role::State(build) = param.kind.role { Some(build) } else { None })
    }
}

impl Param {
    pub const fn new(name: &'static str, kind: Kind) -> Self {
        Self { name, kind, default: None }
    }
}

impl Kind {
    pub(crate) const fn new(role: Role, dtype: Option<DType>) -> Self {
        Self { role, arity: Arity::One, dtype }
    }

    #[inline]
    pub(crate) const fn is_operand(&self) -> bool {
        matches!(self.role, Role::Operand | Role::InPlace)
    }

    #[inline]
    pub(crate) const fn is_result(&self) -> bool {
        matches!(self.role, Role::Result | Role::InPlace)
    }
}
