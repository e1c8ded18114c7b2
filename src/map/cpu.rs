//! `lanes_map` on the CPU engine and XLA's thread pool.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use lanes_compiler::Compiled;
use lanes_cpu::{Engine, Operand, Target};
use xla_ffi::__private::{MaybeDonated, Routine};
use xla_ffi::{
    AnyBuffer, AnyOutput, Attributes, DType, Error, Instantiate, Pool, Result, Scratch, State, check, handler, shape,
};

use super::in_place::{self, InPlace};
use super::ways::Ways;
use super::{Grid, OnMaxSteps, check_steps, element_at, plugins, progress, too_many_steps};
use crate::interrupt::Interruptible;

/// A call site's program. Its way follows from the number of elements, so its engine is made at the first call.
pub struct Prepared {
    ways: Ways,
    /// A program that has any runs in one way only.
    routines: Vec<Routine>,
    engines: [OnceLock<Result<Engine, lanes_cpu::Error>>; 2],
    in_place: InPlace,
}

impl Instantiate for Prepared {
    fn instantiate(attributes: &Attributes<'_>) -> Result<Self> {
        let ways = Ways::new(attributes.get("program")?, false)?;
        // Python sends no program that is unsupported, so that too is an invalid argument.
        let (_, compiled) = ways.choose(1, |_| true).map_err(Error::invalid_argument)?;
        let routines = compiled.plugin_requests.iter().map(|request| plugins::open(request)).collect::<Result<_>>()?;
        Ok(Self { ways, routines, engines: Default::default(), in_place: InPlace::default() })
    }
}

/// Runs `program` on each element of the grid that the buffers span.
#[handler(target = "lanes_map")]
pub fn map(
    operands: Vec<MaybeDonated<'_>>,
    results: Vec<AnyOutput<'_>>,
    prepared: State<'_, Prepared>,
    _program: &str,
    on_max_steps: Option<OnMaxSteps>,
    progress: Option<bool>,
    pool: Pool<'_>,
) -> Result<()> {
    let Prepared { ways, routines, engines, in_place } = &*prepared;
    // The ways may differ in whether they can rule out a callback, and so in whether there is a status.
    let choose = |elements| {
        ways.choose(elements, |it: &Compiled| it.results.len() == results.len()).map_err(Error::invalid_argument)
    };
    let operand_infos: Vec<_> = operands.iter().map(MaybeDonated::info).collect();
    let result_infos: Vec<_> = results.iter().map(|result| **result).collect();
    let mut grid = Grid::of(choose(1)?.1, &operand_infos, &result_infos)?;
    let (way, compiled) = choose(grid.elements)?;
    let (updates, engine) = match in_place.engine(ways, (way, compiled), &operands) {
        Some(updating) => updating,
        None => {
            let engine = engines[way as usize].get_or_init(|| Engine::new(&compiled.program, way, ways.level));
            (&[][..], engine.as_ref().map_err(Error::invalid_argument)?)
        }
    };

    #[allow(unsafe_code)]
    // SAFETY: a run that succeeds writes every byte of every target that does not hold an operand already.
    let target = |(y, rows)| Target { bytes: unsafe { AnyOutput::uninit_unchecked(y) }, rows };
    let mut outputs: Vec<_> = results.into_iter().zip(grid.results.drain(..)).map(target).collect();
    let copies = Scratch::new("map");
    let sources = in_place::sources(&operands, &outputs, updates, &copies)?;
    let inputs: Vec<_> =
        sources.into_iter().zip(grid.operands.drain(..)).map(|(bytes, rows)| Operand { bytes, rows }).collect();
    let threads = Threads {
        pool,
        plugins: plugins::Calls::new(routines),
        call: Interruptible::begin(),
        done: progress.unwrap_or(false).then(AtomicU64::default),
    };
    let mut run = || engine.run(grid.elements, &inputs, &mut outputs, &threads).map_err(engine_error);
    let outcome = match &threads.done {
        Some(done) => progress::shown(done, grid.elements as u64, run),
        None => run(),
    };
    if let Some((element, error)) = threads.plugins.failure() {
        let element = element_at(&grid.position(element));
        return Err(Error::new(error.code(), format_args!("{} (in element {element})", error.message())));
    }
    outcome?;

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
        lanes_cpu::Error::Stopped => Error::cancelled(error),
        _ => Error::invalid_argument(error),
    }
}

struct Threads<'a> {
    pool: Pool<'a>,
    plugins: plugins::Calls<'a>,
    call: Interruptible,
    /// How many elements have finished, if that is to be shown.
    done: Option<AtomicU64>,
}

impl lanes_cpu::Pool for Threads<'_> {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn lend(&self, bytes: usize, work: &mut dyn FnMut(&mut [u8])) {
        if let Ok(memory) = Scratch::new("map").recycled(bytes) {
            work(memory);
        }
    }

    fn call_plugin(
        &self,
        plugin: usize,
        element: usize,
        operands: &[&[u8]],
        results: &mut [&mut [u8]],
    ) -> Result<(), lanes_cpu::Error> {
        self.plugins.call(plugin, element, operands, results).then_some(()).ok_or(lanes_cpu::Error::Stopped)
    }

    fn stop_flag(&self) -> &AtomicBool {
        self.call.stop_flag()
    }

    fn finished(&self, elements: usize) {
        if let Some(done) = &self.done {
            done.fetch_add(elements as u64, Ordering::Relaxed);
        }
    }

    fn for_each(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        let outcome = self.pool.for_each(0..count, |index| {
            task(index);
            Ok(())
        });
        // Only a panic fails a task. The engine must not go on as if its results were written.
        if let Err(error) = outcome {
            std::panic::resume_unwind(Box::new(error.message().to_owned()));
        }
    }
}
