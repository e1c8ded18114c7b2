//! Attributes: the values that are fixed when JAX compiles a call.

use std::borrow::Cow;
use std::fmt::{self, Display};
use std::ops::Deref;

use serde::Serialize;

use crate::raw::Frame;
use crate::{DType, Error, Result};

/// An attribute as XLA passes it.
#[derive(Clone, Copy, Debug)]
pub enum Value<'a> {
    Scalar(Scalar),
    String(&'a [u8]),
    Array(DType, &'a [u8]),
    Ints(&'a [i64]),
    Unsupported,
}

impl Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scalar(scalar) => write!(f, "the {} {scalar}", scalar.dtype()),
            Self::String(text) => write!(f, "\"{:.60}\"", String::from_utf8_lossy(text)),
            Self::Array(dtype, _) => write!(f, "an array of {dtype}"),
            Self::Ints(ints) => write!(f, "{ints:?}"),
            Self::Unsupported => f.write_str("a value of an unsupported type"),
        }
    }
}

/// What an attribute may be, for the manifest and for errors.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum AttributeType {
    Bool,
    Int { min: i64, max: u64 },
    Float,
    String,
    Enum { choices: &'static [&'static str] },
    Ints,
    Dtype,
    Scalar,
}

impl Display for AttributeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool => f.write_str("a bool"),
            Self::Int { min, max } => write!(f, "an integer from {min} to {max}"),
            Self::Float => f.write_str("a real number"),
            Self::String => f.write_str("a UTF-8 string"),
            Self::Enum { choices } => write!(f, "one of \"{}\"", choices.join("\", \"")),
            Self::Ints => f.write_str("a list of integers"),
            Self::Dtype => f.write_str("the name of a dtype"),
            Self::Scalar => f.write_str("a scalar"),
        }
    }
}

/// A type that an attribute can have: `bool`, an integer, a float, `&str`, [`IntList`], [`DType`], [`Scalar`], or an
/// enum that derives [`Enum`](crate::Enum).
pub trait Attribute<'a>: Sized {
    #[doc(hidden)]
    const TYPE: AttributeType;

    #[doc(hidden)]
    fn from_value(value: Value<'a>) -> Option<Self>;
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn parse<A: Attribute<'a>>(self, name: &str) -> Result<A> {
        A::from_value(self).ok_or_else(|| Error::invalid_argument(format!("{name} must be {}, got {self}", A::TYPE)))
    }
}

#[cold]
pub(crate) fn missing(name: &str) -> Error {
    Error::invalid_argument(format_args!("the attribute {name} is missing"))
}

/// The attributes of a call, by name.
#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub(crate) Frame<'a>);

impl<'a> Attributes<'a> {
    /// The attribute `name`. Fails if it is missing or is no `A`.
    pub fn get<A: Attribute<'a>>(&self, name: &str) -> Result<A> {
        self.optional(name)?.ok_or_else(|| missing(name))
    }

    /// The attribute `name`, if it was passed. Fails if it is no `A`.
    pub fn optional<A: Attribute<'a>>(&self, name: &str) -> Result<Option<A>> {
        self.0.attribute(|other| other == name.as_bytes()).map(|value| value.parse(name)).transpose()
    }
}

macro_rules! scalars {
    ($($variant:ident($type:ty)),*) => {
        /// An attribute that is a scalar of any type, and keeps that type.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Scalar {
            $(#[doc = concat!("A `", stringify!($type), "`.")] $variant($type),)*
        }

        impl Scalar {
            /// The type that it came as.
            pub fn dtype(self) -> DType {
                match self {
                    $(Self::$variant(_) => DType::$variant,)*
                }
            }

            pub(crate) fn from_bytes(dtype: DType, bytes: &[u8]) -> Option<Self> {
                match dtype {
                    $(DType::$variant => bytemuck::checked::try_pod_read_unaligned(bytes).ok().map(Self::$variant),)*
                    _ => None,
                }
            }
        }

        impl Display for Scalar {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                match self {
                    $(Self::$variant(value) => value.fmt(f),)*
                }
            }
        }

        $(impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Self::$variant(value)
            }
        })*
    };
}

scalars!(Bool(bool), I8(i8), I16(i16), I32(i32), I64(i64), U8(u8), U16(u16), U32(u32), U64(u64), F32(f32), F64(f64));

impl Scalar {
    /// The value, if it is of an integer type.
    pub fn to_integer(self) -> Option<i128> {
        Some(match self {
            Self::I8(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::I64(value) => value.into(),
            Self::U8(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::U64(value) => value.into(),
            Self::Bool(_) | Self::F32(_) | Self::F64(_) => return None,
        })
    }

    /// The nearest `f64`. A bool is 0 or 1.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::F32(value) => value.into(),
            Self::F64(value) => value,
            integer => integer.to_integer().unwrap_or_default() as f64,
        }
    }
}

/// An attribute that is a list of integers. It dereferences to `[i64]`, which as a parameter would be an operand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IntList<'a>(Cow<'a, [i64]>);

impl Deref for IntList<'_> {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

impl<'a> IntList<'a> {
    fn from_array(dtype: DType, bytes: &'a [u8]) -> Option<Self> {
        if let (DType::I64, Ok(ints)) = (dtype, bytemuck::try_cast_slice(bytes)) {
            return Some(Self(Cow::Borrowed(ints)));
        }
        let widen = |bytes| Scalar::from_bytes(dtype, bytes)?.to_integer()?.try_into().ok();
        bytes.chunks(dtype.size()?).map(widen).collect::<Option<Vec<i64>>>().map(|ints| Self(ints.into()))
    }
}

macro_rules! attributes {
    ($($type:ty: $kind:expr, { $($pattern:pat => $value:expr),* })*) => {$(
        impl<'a> Attribute<'a> for $type {
            const TYPE: AttributeType = $kind;

            #[inline]
            fn from_value(value: Value<'a>) -> Option<Self> {
                match value {
                    $($pattern => $value,)*
                    _ => None,
                }
            }
        }
    )*};
}

attributes! {
    bool: AttributeType::Bool, { Value::Scalar(Scalar::Bool(value)) => Some(value) }
    f32: AttributeType::Float, { Value::Scalar(scalar) => (scalar.dtype() != DType::Bool).then(|| scalar.to_f64() as f32) }
    f64: AttributeType::Float, { Value::Scalar(scalar) => (scalar.dtype() != DType::Bool).then(|| scalar.to_f64()) }
    Scalar: AttributeType::Scalar, { Value::Scalar(scalar) => Some(scalar) }
    &'a str: AttributeType::String, { Value::String(text) => str::from_utf8(text).ok() }
    DType: AttributeType::Dtype, { Value::String(name) => DType::from_name(str::from_utf8(name).ok()?) }
    IntList<'a>: AttributeType::Ints, {
        Value::Array(dtype, bytes) => IntList::from_array(dtype, bytes),
        Value::Ints(ints) => Some(IntList(ints.into()))
    }
}

macro_rules! integer_attributes {
    ($($type:ty),*) => {
        attributes! {$(
            $type: AttributeType::Int { min: <$type>::MIN as i64, max: <$type>::MAX as u64 }, {
                Value::Scalar(scalar) => scalar.to_integer()?.try_into().ok()
            }
        )*}
    };
}

integer_attributes!(i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);
