//! Attributes, and names and comments that are awkward in Python.

use xla_ffi::{AnyOutput, Attributes, DType, Enum, Instantiate, IntList, Result, Scalar, State, handler};

#[derive(Clone, Debug, Enum)]
pub enum Rounding {
    Down,
    NearestEven,
}

/// Prints its attributes, padded with zeros.
#[handler(signature = "->(160)")]
pub fn echo(
    text: &mut [u8],
    count: u8,
    #[attr(default = -1e30)] rate: f64,
    #[attr(default = f64::INFINITY)] limit: f32,
    #[attr(default = true)] flag: bool,
    #[attr(default = "it's \"quoted\"")] label: &str,
    #[attr(default = "nearest_even")] rounding: Rounding,
    #[attr(default = [3])] sizes: IntList<'_>,
    #[attr(default = "bfloat16")] dtype: DType,
    other: Option<DType>,
    seed: Option<u64>,
) -> std::io::Result<()> {
    use std::io::Write;
    write!(&mut *text, "{count} {rate:e} {limit} {flag} {label} {rounding:?} {:?} {dtype} {other:?} {seed:?}", &*sizes)
}

fn requested_shape(inputs: &xla_ffi::Inputs<'_>) -> Result<Vec<usize>> {
    inputs.attribute::<IntList>("shape")?.iter().map(|&dim| xla_ffi::shape::checked_cast(dim, "a dimension")).collect()
}

/// An array filled with `value`, of its dtype.
#[handler]
pub fn full(
    #[result(shape = requested_shape, dtype_of = value)] out: AnyOutput<'_>,
    _shape: IntList<'_>,
    value: Scalar,
) {
    out.zeroed().chunks_mut(value.bytes().len()).for_each(|element| element.copy_from_slice(value.bytes()));
}

pub struct Table(Vec<i32>);

impl Instantiate for Table {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        Ok(Self(attributes.get::<&str>("table")?.split(',').map(str::parse).collect::<Result<_, _>>()?))
    }
}

/// Reads a table that is parsed when the call is compiled.
#[handler(signature = "()->()")]
pub fn look_up(index: &u8, value: &mut i32, _table: &str, parsed: State<'_, Table>) {
    *value = parsed.0[usize::from(*index)];
}

/// "Quotes": """ and ''' stay text, as do \n, \N{DASH}, {braces} and a final backslash\
///
///   Indented, and «not ASCII».
/// """; raise SystemExit("injected") #"
#[handler(signature = "(),()->()")]
pub fn r#in(lambda: &f32, l: &f32, out: &mut f32, #[attr(default = 1)] from: i16, #[attr(default = 0)] cast: i16) {
    *out = lambda * l + f32::from(from + cast);
}

/// Ends in a "quote"
#[handler]
pub fn list(#[result(like = xs)] copies: Vec<&mut [i32]>, xs: Vec<&[i32]>) {
    copies.into_iter().zip(xs).for_each(|(copy, x)| copy.copy_from_slice(x));
}
