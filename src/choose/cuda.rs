//! `lanes_choose` as one CUDA kernel.

use lanes_cuda::{Choose, Gpu, IndexType, Job};
use xla_ffi::cuda::{DeviceBuffer, DeviceOutput, Stream, Workspace};
use xla_ffi::{BufferInfo, DType, Result, State, check, handler, shape};

use super::mode::{Mode, out_of_range};
use super::plan::{Choices, Plan};
use super::{bad_index, element_bytes, not_integers, validate};
use crate::cuda::{Device, Planned};

/// All that a kernel is specialised for.
#[derive(Clone, PartialEq)]
pub struct Call {
    plan: Plan,
    mode: Mode,
    index_type: IndexType,
    item_bytes: usize,
    alignment: usize,
    gpu: Gpu,
}

impl Call {
    fn job(&self) -> Job {
        let Self { ref plan, index_type, item_bytes, alignment, .. } = *self;
        let mode = match self.mode {
            Mode::Raise => lanes_cuda::Mode::Raise,
            Mode::Wrap => lanes_cuda::Mode::Wrap,
            Mode::Clip => lanes_cuda::Mode::Clip,
        };
        let choices = match plan.choices {
            Choices::Listed(ref layout_of) => lanes_cuda::Choices::Listed(layout_of),
            Choices::Stacked { count, stride } => lanes_cuda::Choices::Stacked { count, stride },
        };
        let Plan { dims, index, layouts, .. } = plan;
        Choose { mode, index_type, item_bytes, dims, index, layouts, choices, alignment }.job(self.gpu)
    }
}

/// As [`super::choose`].
#[handler(target = "lanes_choose", platform = "cuda")]
pub fn choose(
    index: DeviceBuffer<'_>,
    choices: Vec<DeviceBuffer<'_>>,
    out: DeviceOutput<'_>,
    mode: Mode,
    axis: Option<i64>,
    planned: State<'_, Planned<Call>>,
    stream: Stream<'_>,
    workspace: Workspace<'_>,
) -> Result<()> {
    let mut plan = validate(&index, choices.iter().map(|choice| &**choice), &out, axis)?;
    let (index_type, mut item_bytes) = (index_type(&index)?, element_bytes(&out)?);
    if out.is_empty() {
        return Ok(());
    }
    if let Some(len) = plan.tuple_len().filter(|len| len * item_bytes <= Choose::WIDEST_ITEM) {
        plan.fold_tuples();
        item_bytes *= len;
    }
    let operands = [&[index], &choices[..]].concat();
    let addresses = operands.iter().fold(out.ptr().address(), |bits, operand| bits | operand.ptr().address());
    let alignment = 1 << (addresses | Choose::WIDEST_ITEM as u64).trailing_zeros();
    let device = Device::of(stream)?;
    let call = Call { plan, mode, index_type, item_bytes, alignment, gpu: device.gpu() };
    match device.run(&*planned.job(&call, || Ok(call.job()))?, &operands, &[out], workspace)? {
        Some(flat) => Err(bad_index(integer(&device, &index, flat)?, &index, flat, call.plan.count())),
        None => Ok(()),
    }
}

/// As [`super::fail`].
#[handler(name = "choose", target = "lanes_choose_fail", platform = "cuda")]
pub fn fail(
    index: DeviceBuffer<'_>,
    position: DeviceBuffer<'_>,
    count: DeviceBuffer<'_>,
    _out: DeviceOutput<'_>,
    stream: Stream<'_>,
) -> Result<()> {
    check::rank(&position, 1)?;
    let device = Device::of(stream)?;
    let scalar = |buffer| check::rank(buffer, 0).and_then(|()| integer(&device, buffer, 0));
    let coordinate = |axis| shape::checked_cast(integer(&device, &position, axis)?, "a coordinate");
    let position = (0..position.len()).map(coordinate).collect::<Result<Vec<_>>>()?;
    Err(out_of_range(scalar(&index)?, &position, shape::checked_cast(scalar(&count)?, "count")?))
}

fn index_type(buffer: &BufferInfo<'_>) -> Result<IndexType> {
    let signed = match buffer.dtype() {
        DType::Bool | DType::U8 | DType::U16 | DType::U32 | DType::U64 => false,
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => true,
        _ => return Err(not_integers(buffer)),
    };
    Ok(IndexType { bytes: element_bytes(buffer)?, signed })
}

/// Fetches the integer at a row-major position from the device.
fn integer<'a>(device: &Device<'a>, buffer: &DeviceBuffer<'a>, flat: usize) -> Result<i128> {
    let (IndexType { bytes, signed }, mut wide) = (index_type(buffer)?, [0; 16]);
    device.read(buffer, flat * bytes, &mut wide[..bytes])?;
    let spare = if signed { 128 - 8 * bytes } else { 0 };
    Ok(i128::from_le_bytes(wide) << spare >> spare)
}
