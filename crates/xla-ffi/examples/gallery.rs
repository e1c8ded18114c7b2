//! A plugin with every kind of parameter and result.
#![forbid(unsafe_code)]

use xla_ffi::{AnyBuffer, AnyOutput, Attributes, Instantiate, Pool, Result, State, handler};

struct Offset(u8);

impl Instantiate for Offset {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        attributes.get("offset").map(Self)
    }
}

#[derive(xla_ffi::Enum)]
enum Mode {
    Add,
}

#[handler]
fn shift(
    xs: Vec<AnyBuffer<'_>>,
    ys: Vec<AnyOutput<'_>>,
    offset: State<'_, Offset>,
    _mode: Mode,
    pool: Pool<'_>,
) -> Result<()> {
    pool.for_each(xs.iter().zip(ys), |(x, y)| {
        y.zeroed().iter_mut().zip(x.bytes()).for_each(|(y, x)| *y = x.checked_add(offset.0).unwrap());
        Ok(())
    })
}

xla_ffi::export!(shift);
