//! The Rust types that stand for element types.

use std::fmt::{Debug, Display};
use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use crate::DType;

/// A Rust type that has a [`DType`]: `bool`, the integers of 8 to 64 bits, `f32` and `f64`.
///
/// Other element types are reached through [`AnyBuffer::cast`](crate::AnyBuffer::cast).
#[diagnostic::on_unimplemented(note = "elements are bool, i8 to i64, u8 to u64, f32 or f64")]
pub trait Element:
    sealed::Sealed + bytemuck::NoUninit + bytemuck::CheckedBitPattern + Default + Debug + PartialOrd + Send + Sync
{
    /// XLA's name for this type.
    const DTYPE: DType;
}

/// The integer and floating-point [`Element`]s.
pub trait Number:
    Element
    + Display
    + Sum
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    /// 0
    const ZERO: Self;
    /// 1
    const ONE: Self;
    /// `value as Self`
    fn from_f64(value: f64) -> Self;
    /// `self as f64`
    fn to_f64(self) -> f64;
}

/// The integer [`Element`]s.
pub trait Integer: Number + Ord + std::hash::Hash + Into<i128> + TryFrom<i128> {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

macro_rules! numbers {
    ($($type:ty: $dtype:ident $(+ $marker:ident)?),*) => {$(
        elements!($type: $dtype);
        $(impl $marker for $type {})?
        impl Number for $type {
            const ZERO: Self = 0 as $type;
            const ONE: Self = 1 as $type;
            #[inline]
            fn from_f64(value: f64) -> Self {
                value as $type
            }
            #[inline]
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

/// Calls a macro with every [`Element`] type.
macro_rules! for_elements {
    ($callback:ident) => {
        $callback!(bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64);
    };
}
pub(crate) use for_elements;

elements!(bool: Bool);
numbers!(i8: I8 + Integer, i16: I16 + Integer, i32: I32 + Integer, i64: I64 + Integer);
numbers!(u8: U8 + Integer, u16: U16 + Integer, u32: U32 + Integer, u64: U64 + Integer);
numbers!(f32: F32, f64: F64);

macro_rules! floats {
    ($($method:ident($($argument:ident),*) -> $result:ty),*) => {
        /// `f32` and `f64`.
        pub trait Float: Number + Neg<Output = Self> {
            /// Not a number.
            const NAN: Self;
            /// Positive infinity.
            const INFINITY: Self;
            /// The distance from 1 to the next value.
            const EPSILON: Self;
            $(#[doc = concat!("As [`f64::", stringify!($method), "`].")] fn $method(self $(, $argument: Self)*) -> $result;)*
        }
        floats!(@impl f32, $($method($($argument),*) -> $result),*);
        floats!(@impl f64, $($method($($argument),*) -> $result),*);
    };
    (@impl $type:ty, $($method:ident($($argument:ident),*) -> $result:ty),*) => {
        impl Float for $type {
            const NAN: Self = <$type>::NAN;
            const INFINITY: Self = <$type>::INFINITY;
            const EPSILON: Self = <$type>::EPSILON;
            $(#[inline] fn $method(self $(, $argument: Self)*) -> $result { <$type>::$method(self $(, $argument)*) })*
        }
    };
}

floats! {
    abs() -> Self, sqrt() -> Self, recip() -> Self, floor() -> Self, ceil() -> Self, exp() -> Self, ln() -> Self,
    sin() -> Self, cos() -> Self, tanh() -> Self, powf(exponent) -> Self, min(other) -> Self, max(other) -> Self,
    is_nan() -> bool, is_finite() -> bool
}
