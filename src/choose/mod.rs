//! `numpy.choose`. It moves bits, so it needs the size of an element and never its type.

mod cpu;
pub mod cuda;
mod mode;
mod plan;

use lanes_cpu::Level;
use xla_ffi::{AnyBuffer, AnyOutput, BufferInfo, DType, Error, Pool, Result, check, ensure, handler, shape};

use self::cpu::{BadIndex, Indices, Job};
use self::mode::{Mode, out_of_range};
use self::plan::{Plan, coordinates};

/// The part of the result that a thread takes at a time: some tens of microseconds of work.
const TASK_BYTES: usize = 256 << 10;

/// Takes each element of `out` from the choice that `index` names. All of them are broadcast to `out`.
///
/// With `axis`, there is one operand in `choices`, and its slices along that axis are the choices.
#[handler(target = "lanes_choose")]
pub fn choose(
    index: AnyBuffer<'_>,
    choices: Vec<AnyBuffer<'_>>,
    out: AnyOutput<'_>,
    mode: Mode,
    axis: Option<i64>,
    pool: Pool<'_>,
) -> Result<()> {
    let plan = validate(&index, choices.iter().map(|choice| &**choice), &out, axis)?;
    let (count, indices) = (plan.count(), integers(&index)?);
    let buffers: Vec<_> = choices.iter().map(AnyBuffer::bytes).collect();
    let level = Level::detect().map_err(Error::invalid_argument)?;
    let job = Job::new(plan, &*indices, &buffers, element_bytes(&out)?, mode, level)
        .ok_or_else(|| Error::unimplemented(format_args!("there is no kernel for {}", out.dtype())))?;

    let task_bytes = TASK_BYTES / job.item_bytes().next_power_of_two() * job.item_bytes();
    pool.for_each(out.uninit().chunks_mut(task_bytes).enumerate(), |(task, part)| {
        job.fill(task * task_bytes, part).map_err(|BadIndex| first_bad_index(&*indices, &index, count))
    })
}

/// Always fails, as [`choose`] does at a bad index.
///
/// If only the shard that holds the index failed, the others would wait for it forever. So on a sharded array the
/// shards agree on the first bad index, and all of them call this.
#[handler(name = "choose", target = "lanes_choose_fail")]
pub fn fail(index: AnyBuffer<'_>, position: AnyBuffer<'_>, count: AnyBuffer<'_>, _out: AnyOutput<'_>) -> Result<()> {
    check::rank(&index, 0)?;
    check::rank(&position, 1)?;
    check::rank(&count, 0)?;
    let coordinates = integers(&position)?;
    let position = (0..position.len()).map(|axis| shape::checked_cast(coordinates.value(axis), "a coordinate"));
    let count = shape::checked_cast(integers(&count)?.value(0), "count")?;
    Err(out_of_range(integers(&index)?.value(0), &position.collect::<Result<Vec<_>>>()?, count))
}

/// Checks everything about a call that can be checked without reading its memory, and plans it.
fn validate<'a>(
    index: &BufferInfo<'_>,
    mut choices: impl ExactSizeIterator<Item = &'a BufferInfo<'a>> + Clone,
    out: &BufferInfo<'_>,
    axis: Option<i64>,
) -> Result<Plan> {
    element_bytes(out)?;
    choices.clone().try_for_each(|choice| check::same_dtype(choice, out))?;
    let Some(axis) = axis else { return Plan::listed(index.dims(), choices.map(BufferInfo::dims), out.dims()) };
    let operands = choices.len();
    let (Some(stack), 1) = (choices.next(), operands) else {
        return Err(Error::invalid_argument(format_args!("axis needs one stack of choices, got {operands} operands")));
    };
    Plan::stacked(index.dims(), stack.dims(), shape::canonical_axis(axis, stack.rank())?, out.dims())
}

fn element_bytes(buffer: &BufferInfo<'_>) -> Result<usize> {
    let dtype = buffer.dtype();
    ensure!(dtype.bits() >= 8, "{buffer} has dtype {dtype}, expected one of a byte or more");
    Ok(dtype.bits() / 8)
}

fn integers<'a>(buffer: &AnyBuffer<'a>) -> Result<Box<dyn Indices + 'a>> {
    Ok(match buffer.dtype() {
        DType::Bool | DType::U8 => Box::new(buffer.bytes()),
        DType::U16 => Box::new(buffer.cast::<u16>()?),
        DType::U32 => Box::new(buffer.cast::<u32>()?),
        DType::U64 => Box::new(buffer.cast::<u64>()?),
        DType::I8 => Box::new(buffer.cast::<i8>()?),
        DType::I16 => Box::new(buffer.cast::<i16>()?),
        DType::I32 => Box::new(buffer.cast::<i32>()?),
        DType::I64 => Box::new(buffer.cast::<i64>()?),
        _ => return Err(not_integers(buffer)),
    })
}

fn not_integers(buffer: &BufferInfo<'_>) -> Error {
    let dtype = buffer.dtype();
    Error::invalid_argument(format_args!("{buffer} has dtype {dtype}, expected bool or an integer of 8 to 64 bits"))
}

fn first_bad_index(indices: &dyn Indices, index: &BufferInfo<'_>, count: usize) -> Error {
    let Some(flat) = (0..index.len()).find(|&flat| Mode::Raise.pick(indices.value(flat), count).is_none()) else {
        return Error::internal("the index array changed during the call");
    };
    bad_index(indices.value(flat), index, flat, count)
}

fn bad_index(value: i128, index: &BufferInfo<'_>, flat: usize, count: usize) -> Error {
    let mut position: Vec<_> = coordinates(index.dims(), flat).collect();
    position.reverse();
    out_of_range(value, &position, count)
}
