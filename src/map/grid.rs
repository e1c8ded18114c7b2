//! Checks a call's buffers against its program, and finds the grid that they span.

use lanes_compiler::grid::RowMap;
use lanes_compiler::{Compiled, Port};
use xla_ffi::{BufferInfo, DType, Error, Result, check, ensure, shape};

/// The elements of a call, and where each finds its row in every buffer.
#[derive(Clone, PartialEq, Eq)]
pub struct Grid {
    extents: Vec<usize>,
    pub elements: usize,
    pub operands: Vec<RowMap>,
    pub results: Vec<RowMap>,
}

impl Grid {
    pub fn of(compiled: &Compiled, operands: &[BufferInfo<'_>], results: &[BufferInfo<'_>]) -> Result<Self> {
        for (kind, given, ports) in
            [("operands", operands, &compiled.operands), ("results", results, &compiled.results)]
        {
            ensure!(given.len() == ports.len(), "got {} {kind}, but the program has {}", given.len(), ports.len());
        }
        let inputs = operands.iter().zip(&compiled.operands);
        let outputs = results.iter().zip(&compiled.results);
        let extents = span(inputs.clone().chain(outputs.clone()))?;

        let rows = |buffer: &BufferInfo<'_>, must_be: Option<&[usize]>| {
            let leading = &buffer.dims()[..extents.len()];
            let expected = must_be.unwrap_or(leading);
            ensure!(leading == expected, "{buffer} has leading dimensions {leading:?}, expected {expected:?}");
            RowMap::new(&extents, leading).ok_or_else(|| {
                Error::invalid_argument(format_args!(
                    "{buffer} has leading dimensions {leading:?}, which do not broadcast to the grid {extents:?}"
                ))
            })
        };
        let elements = shape::batch_size(&extents)?;
        let ones = vec![1; extents.len()];
        let operands =
            inputs.map(|(buffer, port)| rows(buffer, port.shared.then_some(&ones))).collect::<Result<_>>()?;
        let results =
            outputs.map(|(buffer, port)| rows(buffer, (!port.shared).then_some(&extents))).collect::<Result<_>>()?;
        Ok(Self { extents, elements, operands, results })
    }

    /// Where the element with this row-major number lies.
    pub fn position(&self, element: usize) -> Vec<usize> {
        let index = |dim: usize| element / self.extents[dim + 1..].iter().product::<usize>() % self.extents[dim];
        (0..self.extents.len()).map(index).collect()
    }
}

/// Checks each buffer's type and its element's shape. The grid takes each extent from the first that is not 1 there.
fn span<'a>(buffers: impl Iterator<Item = (&'a BufferInfo<'a>, &'a Port)>) -> Result<Vec<usize>> {
    let mut extents = Vec::new();
    for (buffer, port) in buffers {
        let dtype = DType::from_name(&port.dtype.numpy_name());
        check::dtype(buffer, dtype.ok_or_else(|| Error::internal(format_args!("XLA has no {}", port.dtype)))?)?;
        let Some(leading @ [_, ..]) = buffer.dims().strip_suffix(port.shape.as_slice()) else {
            return Err(Error::invalid_argument(format_args!(
                "{buffer} has shape {:?}, expected the dimensions of the grid and then {:?}",
                buffer.dims(),
                port.shape
            )));
        };
        if extents.is_empty() {
            extents = leading.to_vec();
        }
        check::rank(buffer, extents.len() + port.shape.len())?;
        extents.iter_mut().zip(leading).filter(|(extent, _)| **extent == 1).for_each(|(extent, own)| *extent = *own);
    }
    Ok(extents)
}
