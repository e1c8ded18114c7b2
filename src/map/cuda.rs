//! `lanes_map` as one CUDA kernel.

use std::sync::Arc;

use lanes_compiler::{Compiled, Status};
use lanes_cuda::{Gpu, Map, Scheduling};
use xla_ffi::cuda::{DeviceBuffer, DeviceOutput, Stream, Workspace};
use xla_ffi::{Attributes, Instantiate, Result, State, handler};

use super::{Grid, OnMaxSteps, programs, too_many_steps};
use crate::cuda::{self, Device, Planned};

/// A call site's program. Its job needs shapes and a device, so it is planned at the first call.
pub struct Prepared {
    compiled: Arc<Compiled>,
    planned: Planned<(Grid, Gpu)>,
}

impl Instantiate for Prepared {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        Ok(Self { compiled: programs::from_attributes(attributes)?, planned: Planned::instantiate(attributes)? })
    }
}

/// Runs `program` on each element of the grid that the buffers span.
#[handler(target = "lanes_map", platform = "cuda")]
pub fn map(
    operands: Vec<DeviceBuffer<'_>>,
    results: Vec<DeviceOutput<'_>>,
    prepared: State<'_, Prepared>,
    _program: &str,
    on_max_steps: Option<OnMaxSteps>,
    stream: Stream<'_>,
    workspace: Workspace<'_>,
) -> Result<()> {
    let operand_infos: Vec<_> = operands.iter().map(|operand| **operand).collect();
    let result_infos: Vec<_> = results.iter().map(|result| **result).collect();
    let grid = Grid::of(&prepared.compiled, &operand_infos, &result_infos)?;
    let limit = prepared.compiled.max_steps.filter(|_| on_max_steps == Some(OnMaxSteps::Raise));

    let device = Device::of(stream)?;
    let key @ (grid, gpu) = &(grid, device.gpu());
    let job = prepared.planned.job(key, || {
        let Grid { elements, operands, results, .. } = grid;
        let (program, fatal_status) = (&prepared.compiled.program, limit.and(Some(Status::TooManySteps as u8)));
        let scheduling = Scheduling::from_environment().map_err(cuda::error)?;
        Map { program, elements: *elements, operands, results, fatal_status, scheduling }.job(*gpu).map_err(cuda::error)
    })?;
    let fault = device.run(&job, &operands, &results, workspace)?;
    fault.zip(limit).map_or(Ok(()), |(element, limit)| Err(too_many_steps(&grid.position(element), limit)))
}
