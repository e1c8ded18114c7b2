//! `lanes_map` as one CUDA kernel.

use std::sync::{Arc, Mutex, PoisonError};

use lanes_compiler::{Compiled, Status};
use lanes_cuda::{Gpu, Job, Map};
use xla_ffi::cuda::{DeviceBuffer, DeviceOutput, Stream, Workspace};
use xla_ffi::{Attributes, Instantiate, Result, State, handler};

use super::{Grid, OnMaxSteps, programs, too_many_steps};
use crate::cuda::{self, Device};

/// A call site's program. Its job needs shapes and a device, so it is planned at the first call.
pub struct Prepared {
    compiled: Arc<Compiled>,
    planned: Mutex<Option<(Grid, Gpu, Arc<Job>)>>,
}

impl Instantiate for Prepared {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        Ok(Self { compiled: programs::from_attributes(attributes)?, planned: Mutex::default() })
    }
}

impl Prepared {
    fn job(&self, grid: &Grid, gpu: Gpu, raises: bool) -> Result<Arc<Job>> {
        let mut planned = self.planned.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, _, job)) = planned.as_ref().filter(|known| (&known.0, known.1) == (grid, gpu)) {
            return Ok(job.clone());
        }
        let Grid { elements, operands, results, .. } = grid;
        let fatal_status = raises.then_some(Status::TooManySteps as u8);
        let call = Map { program: &self.compiled.program, elements: *elements, operands, results, fatal_status };
        let job = Arc::new(call.job(gpu).map_err(cuda::error)?);
        *planned = Some((grid.clone(), gpu, job.clone()));
        Ok(job)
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
    let job = prepared.job(&grid, device.gpu(), limit.is_some())?;
    let fault = device.run(&job, &operands, &results, workspace)?;
    fault.zip(limit).map_or(Ok(()), |(element, limit)| Err(too_many_steps(&grid, element, limit)))
}
