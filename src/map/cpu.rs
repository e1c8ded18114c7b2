//! `lanes_map` on the CPU engine and XLA's thread pool.

use std::sync::Arc;

use lanes_compiler::Compiled;
use lanes_cpu::{Engine, Level, Operand, Target};
use xla_ffi::{
    AnyBuffer, AnyOutput, Attributes, DType, Error, Instantiate, Pool, Result, State, check, handler, shape,
};

use super::{Grid, OnMaxSteps, check_steps, programs, too_many_steps};

/// A call site's program, ready for this CPU.
pub struct Prepared {
    compiled: Arc<Compiled>,
    engine: Engine,
}

impl Instantiate for Prepared {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        let compiled = programs::from_attributes(attributes)?;
        let level = Level::detect().map_err(Error::invalid_argument)?;
        let engine = Engine::new(&compiled.program, level).map_err(engine_error)?;
        Ok(Self { compiled, engine })
    }
}

/// Runs `program` on each element of the grid that the buffers span.
#[handler(target = "lanes_map")]
pub fn map(
    operands: Vec<AnyBuffer<'_>>,
    results: Vec<AnyOutput<'_>>,
    prepared: State<'_, Prepared>,
    _program: &str,
    on_max_steps: Option<OnMaxSteps>,
    pool: Pool<'_>,
) -> Result<()> {
    let Prepared { compiled, engine } = &*prepared;
    let operand_infos: Vec<_> = operands.iter().map(|operand| **operand).collect();
    let result_infos: Vec<_> = results.iter().map(|result| **result).collect();
    let mut grid = Grid::of(compiled, &operand_infos, &result_infos)?;

    let inputs = operands.iter().zip(grid.operands.drain(..)).map(|(x, rows)| Operand { bytes: x.bytes(), rows });
    let outputs = results.into_iter().zip(grid.results.drain(..)).map(|(y, rows)| Target { bytes: y.uninit(), rows });
    let (inputs, mut outputs): (Vec<_>, Vec<_>) = (inputs.collect(), outputs.collect());
    engine.run(grid.elements, &inputs, &mut outputs, &Threads(pool)).map_err(engine_error)?;

    match outputs.last() {
        Some(statuses) if on_max_steps == Some(OnMaxSteps::Raise) && compiled.has_status() => {
            #[allow(unsafe_code)]
            // SAFETY: a run that succeeds has written every byte of every target.
            let statuses = unsafe { statuses.bytes.assume_init_ref() };
            check_steps(compiled, &grid, statuses)
        }
        _ => Ok(()),
    }
}

/// Fails for the element at `position`, once the shards have agreed that it is the first to pass `max_steps`.
#[handler(name = "map", target = "lanes_too_many_steps")]
pub fn fail(position: AnyBuffer<'_>, _results: Vec<AnyOutput<'_>>, max_steps: i64) -> Result<()> {
    let limit = shape::checked_cast(max_steps, "max_steps")?;
    // JAX has no 64-bit integers unless they are enabled.
    if position.dtype() == DType::I32 {
        return Err(too_many_steps(position.cast::<i32>()?, limit));
    }
    check::dtype(&position, DType::I64)?;
    Err(too_many_steps(position.cast::<i64>()?, limit))
}

fn engine_error(error: lanes_cpu::Error) -> Error {
    match error {
        lanes_cpu::Error::OutOfMemory { .. } => Error::resource_exhausted(error),
        _ => Error::invalid_argument(error),
    }
}

struct Threads<'a>(Pool<'a>);

impl lanes_cpu::Pool for Threads<'_> {
    fn threads(&self) -> usize {
        self.0.threads()
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let outcome = self.0.for_each(0..count, |index| {
            task(index);
            Ok(())
        });
        // Only a panic fails a task. The engine must not go on as if its results were written.
        if let Err(error) = outcome {
            std::panic::resume_unwind(Box::new(error.message().to_owned()));
        }
    }
}
