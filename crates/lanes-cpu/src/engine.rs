//! Runs a program over all the elements of a call.

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::{Array, Cell, Program, Space};
use lanes_compiler::{math, passes};

use crate::job::Job;
use crate::kernels::Kernels;
use crate::memory::Sink;
use crate::plan::Plan;
use crate::shares::{Dealing, Pace, Share};
use crate::workspace::try_zeroed;
use crate::{Error, Level, Operand, Pool, Target};

/// A program, made ready for one instruction set.
pub struct Engine {
    pub(crate) level: Level,
    pub(crate) plan: Plan,
    pub(crate) kernels: Kernels,
    pace: Pace,
    /// The array of each operand and of each result, as an index into the plan's.
    operands: Vec<usize>,
    results: Vec<usize>,
}

impl Engine {
    /// Compiles to machine code where it can.
    pub fn new(program: &Program, level: Level) -> Result<Self, Error> {
        Self::build(program, level, |plan| Kernels::fastest(plan, level))
    }

    /// Never makes machine code.
    pub fn interpreted(program: &Program, level: Level) -> Result<Self, Error> {
        Self::build(program, level, Kernels::interpreted)
    }

    pub fn is_interpreted(&self) -> bool {
        matches!(self.kernels, Kernels::Interpreted(..))
    }

    fn build(program: &Program, level: Level, compile: impl FnOnce(&Plan) -> Kernels) -> Result<Self, Error> {
        program.verify()?;
        let mut plan = Plan::new(prepare(program));
        let kernels = compile(&plan);
        plan.kernels = Vec::new();
        let (mut operands, mut results) = (Vec::new(), Vec::new());
        for (id, array) in plan.arrays.iter().enumerate() {
            match array.space {
                Space::Input(number) | Space::Shared(number) => operands.push((number, id)),
                Space::Output(number) | Space::Sum(number) => results.push((number, id)),
                Space::Table(_) | Space::Local => {}
            }
        }
        let [operands, results] = [operands, results].map(|mut numbered| {
            numbered.sort_unstable();
            numbered.into_iter().map(|(_, id)| id).collect()
        });
        Ok(Self { level, plan, kernels, pace: Pace::default(), operands, results })
    }

    /// Runs `elements` elements, and writes every byte of every target.
    pub fn run(
        &self,
        elements: usize,
        operands: &[Operand],
        targets: &mut [Target],
        pool: &dyn Pool,
    ) -> Result<(), Error> {
        self.check("operand", &self.operands, elements, operands.iter().map(|it| (it.bytes.len(), &it.rows)))?;
        self.check("result", &self.results, elements, targets.iter().map(|it| (it.bytes.len(), &it.rows)))?;
        let (mut all, mut sums, mut maps) =
            (Share { elements: 0..elements, outputs: Default::default() }, Vec::new(), Vec::new());
        for (Target { bytes, rows }, array) in targets.iter_mut().zip(self.result_arrays()) {
            if let Space::Sum(_) = array.space {
                sums.push((Sink::new(bytes), array.cell, rows.rows() * array.len));
                all.outputs.push((&mut [], 0));
            } else {
                all.outputs.push((bytes, array.bytes()));
            }
            maps.push(&*rows);
        }

        let cells: usize = sums.iter().map(|&(.., cells)| cells).sum();
        let dealing = match cells {
            0 => Dealing::shrinking(elements, pool.threads(), self.plan.tile, &self.pace),
            _ => Dealing::for_sums(elements, pool.threads(), cells, &self.pace),
        };
        let mut partials = try_zeroed::<f64>(cells.saturating_mul(dealing.most_shares(elements)))?;
        let job = Job::new(self, elements, operands, &maps);
        self.pace.record(elements, job.run(all, partials.chunks_mut(cells.max(1)), &dealing, pool)?);

        let mut first = 0;
        for (sink, cell, count) in sums {
            let totals =
                (first..first + count).map(|at| partials.iter().skip(at).step_by(cells).fold(0.0, |a, b| a + b));
            if cell == Cell::F32 {
                sink.set_all(count, totals.map(|total| total as f32))
            } else {
                sink.set_all(count, totals)
            }
            first += count;
        }
        Ok(())
    }

    pub(crate) fn result_arrays(&self) -> impl Iterator<Item = &Array> {
        self.results.iter().map(|&id| &self.plan.arrays[id])
    }

    fn check<'a>(
        &self,
        kind: &str,
        ids: &[usize],
        elements: usize,
        buffers: impl ExactSizeIterator<Item = (usize, &'a RowMap)>,
    ) -> Result<(), Error> {
        if buffers.len() != ids.len() {
            return Err(Error::Mismatch(format!("the program has {} {kind}s, the call {}", ids.len(), buffers.len())));
        }
        for (number, ((bytes, map), &id)) in buffers.zip(ids).enumerate() {
            let array = &self.plan.arrays[id];
            let rows = match array.space {
                Space::Shared(_) if elements > 0 => 1,
                Space::Output(_) => elements,
                _ => map.rows(),
            };
            if (map.elements(), map.rows(), Some(bytes)) != (elements, rows, rows.checked_mul(array.bytes())) {
                let (found, size) = (map.rows(), array.bytes());
                return Err(Error::Mismatch(format!(
                    "{kind} {number} has {bytes} bytes in {found} rows, expected {rows} rows of {size} bytes"
                )));
            }
        }
        Ok(())
    }
}

/// The rewrites that suit tiles, and would not suit a GPU.
fn prepare(program: &Program) -> Program {
    let program = math::expand(&passes::speculate_cheap_arms(program));
    let program = passes::remove_dead_code(passes::remove_passthroughs(&passes::hoist_invariants(program)));
    passes::remove_dead_code(passes::stride_cheap_loops(&program))
}
