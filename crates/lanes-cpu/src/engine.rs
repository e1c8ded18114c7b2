//! Runs a program over all the elements of a call.

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::{Array, Cell, Program, Space};
use lanes_compiler::{CpuProgram, Dump, Way, cost};
use smallvec::SmallVec;

#[cfg(machine_code)]
use crate::along::Elements;
use crate::job::Job;
use crate::kernels::Kernels;
use crate::memory::Sink;
#[cfg(machine_code)]
use crate::packs::Packs;
use crate::plan::{LANE_BLOCK, Plan};
use crate::shares::{Dealing, Grain, Pace, Share};
use crate::tile::Tiles;
use crate::workspace::try_zeroed;
use crate::{Error, Level, Operand, Pool, Target, along};

/// A program, made ready for one way and one instruction set.
pub struct Engine {
    form: Form,
    grain: Grain,
    pace: Pace,
    operands: Vec<Array>,
    results: Vec<Array>,
}

enum Form {
    Across(Tiles),
    #[cfg(machine_code)]
    Along(Elements),
    #[cfg(machine_code)]
    Packs(Packs),
    Evaluated(Program),
}

impl Engine {
    /// Compiles to machine code where it can. It takes calls of any length, and is made for those of so many elements.
    pub fn new(prepared: &CpuProgram, level: Level, elements: usize, dump: &Dump) -> Result<Self, Error> {
        let program = prepared.program();
        let compile = |plan: &Plan| {
            dump.write("400-plan.txt", || format!("{plan:#?}"));
            Kernels::fastest(plan, level)
        };
        let form = match prepared.way() {
            Way::Across => refuse_updates(program).map(|()| Some(Form::Across(Tiles::new(program, level, compile))))?,
            #[cfg(machine_code)]
            Way::Along => Elements::new(program, level, elements).map(Form::Along),
            #[cfg(machine_code)]
            Way::Packs => refuse_updates(program).map(|()| Packs::new(program, level).map(Form::Packs))?,
            #[cfg(not(machine_code))]
            Way::Along | Way::Packs => None,
        };
        let engine = form.map_or_else(|| Self::interpreted(prepared, level), |form| Ok(Self::of(prepared, form)))?;
        #[cfg(machine_code)]
        dump.write("500-machine-code.txt", || {
            let list = |(name, code)| format!("{name}:\n{}\n", crate::machine::disassemble(code));
            engine.functions().into_iter().map(list).collect()
        });
        Ok(engine)
    }

    /// Never makes machine code.
    pub fn interpreted(prepared: &CpuProgram, level: Level) -> Result<Self, Error> {
        let program = prepared.program();
        refuse_updates(program)?;
        let form = match prepared.way() {
            Way::Across => Form::Across(Tiles::new(program, level, Kernels::interpreted)),
            Way::Along | Way::Packs => Form::Evaluated(program.clone()),
        };
        Ok(Self::of(prepared, form))
    }

    /// The name and the instructions of each function of its machine code.
    pub fn functions(&self) -> Vec<(String, &[u8])> {
        match &self.form {
            Form::Across(tiles) => tiles.functions(),
            #[cfg(machine_code)]
            Form::Along(elements) => elements.functions(),
            #[cfg(machine_code)]
            Form::Packs(packs) => vec![("pack".into(), packs.code())],
            Form::Evaluated(_) => Vec::new(),
        }
    }

    pub fn is_interpreted(&self) -> bool {
        matches!(&self.form, Form::Evaluated(_)) || matches!(&self.form, Form::Across(tiles) if tiles.is_interpreted())
    }

    fn of(prepared: &CpuProgram, form: Form) -> Self {
        let (mut operands, mut results) = (Vec::new(), Vec::new());
        for array in &prepared.program().arrays {
            match array.space {
                Space::Input(number) | Space::Shared(number) => operands.push((number, array)),
                Space::Output(number) | Space::Updated(number) | Space::Sum(number) => results.push((number, array)),
                Space::Table(_) | Space::Local => {}
            }
        }
        let pace = Pace::new(operands.len() + results.len());
        let [operands, results] = [operands, results].map(|mut numbered| {
            numbered.sort_unstable_by_key(|&(number, _)| number);
            numbered.into_iter().map(|(_, array)| array.clone()).collect()
        });
        let along = |efficient, together| {
            let partial_cells = (cost::instructions(prepared) / 16.0) as usize;
            Grain { unit: 1, efficient, together, partial_cells }
        };
        let grain = match &form {
            // In a tile of fewer lanes, a step waits for its own results.
            Form::Across(tiles) => {
                Grain { unit: LANE_BLOCK, efficient: 256, together: tiles.lanes(), partial_cells: 8 }
            }
            #[cfg(machine_code)]
            Form::Along(elements) => along(elements.efficient(), elements.together()),
            #[cfg(machine_code)]
            Form::Packs(packs) => Grain { unit: packs.lanes(), ..along(packs.lanes(), packs.lanes()) },
            Form::Evaluated(_) => along(1, 1),
        };
        Self { form, grain, pace, operands, results }
    }

    /// Runs `elements` elements, and writes every byte of every target that the program does not update in place.
    pub fn run(
        &self,
        elements: usize,
        operands: &[Operand],
        targets: &mut [Target],
        pool: &dyn Pool,
    ) -> Result<(), Error> {
        check("operand", &self.operands, elements, operands.iter().map(|it| (it.bytes.len(), it.rows)))?;
        check("result", &self.results, elements, targets.iter().map(|it| (it.bytes.len(), it.rows)))?;
        let (mut all, mut sums, mut maps) =
            (Share { elements: 0..elements, outputs: Default::default() }, Vec::new(), SmallVec::<[_; 16]>::new());
        for (Target { bytes, rows }, array) in targets.iter_mut().zip(self.result_arrays()) {
            if let Space::Sum(_) = array.space {
                sums.push((Sink::new(bytes), array.cell, rows.rows() * array.len));
                all.outputs.push((&mut [], 0));
            } else {
                all.outputs.push((bytes, array.bytes()));
            }
            maps.push(*rows);
        }

        let cells: usize = sums.iter().map(|&(.., cells)| cells).sum();
        let dealing = match cells {
            0 => Dealing::shrinking(elements, pool.threads(), self.grain, &self.pace),
            _ => Dealing::for_sums(elements, pool.threads(), cells, self.grain, &self.pace),
        };
        let mut partials = try_zeroed::<f64>(cells.saturating_mul(dealing.most_shares(elements).max(1)))?;
        let (job, chunks) = (
            &Job { engine: self, operands, result_maps: &maps, pool, stop: pool.stop_flag() },
            partials.chunks_mut(cells.max(1)),
        );
        let busy = match &self.form {
            Form::Across(tiles) => {
                let tiling = tiles.tiling(job, elements);
                job.run(all, chunks, &dealing, &|shares, _| tiling.work(shares))
            }
            #[cfg(machine_code)]
            Form::Along(code) => {
                // How many go together decides the order of a sum's terms, which must not follow the threads.
                let flight = code.flight(job, if cells == 0 { elements.div_ceil(dealing.threads) } else { elements });
                let dealing = if code.wants_helpers() {
                    dealing.with_helpers(elements, pool.threads(), &self.pace)
                } else {
                    dealing
                };
                job.run(all, chunks, &dealing, &|shares, helpers| flight.work(shares, helpers))
            }
            #[cfg(machine_code)]
            Form::Packs(packs) => job.run(all, chunks, &dealing, &|shares, _| packs.work(job, shares)),
            Form::Evaluated(program) => {
                job.run(all, chunks, &dealing, &|shares, _| along::evaluate(program, job, shares))
            }
        };
        self.pace.record(elements, busy?);

        let (totals, others) = partials.split_at_mut(cells);
        for partial in others.chunks(cells.max(1)) {
            totals.iter_mut().zip(partial).for_each(|(total, term)| *total += term);
        }
        let mut first = 0;
        for (sink, cell, count) in sums {
            let totals = totals[first..][..count].iter().copied();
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
        self.results.iter()
    }

    pub(crate) fn result_array(&self, number: usize) -> &Array {
        &self.results[number]
    }

    pub(crate) fn operand_array(&self, number: usize) -> &Array {
        &self.operands[number]
    }
}

/// A target's bytes may be uninitialised, so Rust never reads them.
fn refuse_updates(program: &Program) -> Result<(), Error> {
    match program.arrays.iter().any(|array| matches!(array.space, Space::Updated(_))) {
        true => Err(Error::Mismatch("only machine code that runs along can update a result in place".into())),
        false => Ok(()),
    }
}

fn check<'a>(
    kind: &str,
    arrays: &[Array],
    elements: usize,
    buffers: impl ExactSizeIterator<Item = (usize, &'a RowMap)>,
) -> Result<(), Error> {
    if buffers.len() != arrays.len() {
        return Err(Error::Mismatch(format!("the program has {} {kind}s, the call {}", arrays.len(), buffers.len())));
    }
    for (number, ((bytes, map), array)) in buffers.zip(arrays).enumerate() {
        let rows = match array.space {
            Space::Shared(_) if elements > 0 => 1,
            Space::Output(_) | Space::Updated(_) => elements,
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
