//! Fills a pack with elements, runs it, and hands their results out.
//!
//! The lanes that the last pack has no elements for repeat its last one. So they take no branch or step of their own,
//! and the code needs no mask for them.

use std::ops::Range;

use lanes_compiler::ir::{ArrayId, Program, Space};
use lanes_compiler::passes::Divergence;
use smallvec::SmallVec;

use super::interleave::Rows;
use super::routines::Pause;
use crate::along::{Layout, Site};
use crate::job::{Job, Shares, Sums};
use crate::machine::{Binding, ElementCode, Exit};
use crate::memory::{Sink, Source};
use crate::shares::Share;
use crate::workspace::with_workspace;
use crate::{Error, Level};

/// A program as machine code for a pack of elements at a time.
pub struct Packs {
    /// Its arrays alone.
    pub(super) program: Program,
    layout: Layout,
    code: ElementCode,
    pauses: Vec<Pause>,
    level: Level,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    sums: Vec<Port>,
}

/// An operand or a result, and its bytes among the pack's locals.
struct Port {
    number: usize,
    rows: Rows,
    bytes: Range<usize>,
}

impl Packs {
    /// `None` if there can be no machine code.
    pub fn new(program: &Program, level: Level) -> Option<Self> {
        let divergence = &Divergence::of(program);
        let layout = Layout::of_pack(program, divergence, ElementCode::lanes_of_pack(level)?);
        let (code, sites) = ElementCode::compile(program, &layout, Some(divergence), level)?;
        let pauses = sites.into_iter().map(|invoke| Pause::new(program, invoke)).collect();
        let (inputs, outputs, sums) = Default::default();
        let arrays = Program { arrays: program.arrays.clone(), ..Program::default() };
        let mut packs = Self { program: arrays, layout, code, pauses, level, inputs, outputs, sums };
        for (id, array) in program.arrays.iter().enumerate() {
            let Some((rows, bytes)) = packs.interleaved(ArrayId(id)) else { continue };
            match array.space {
                Space::Input(number) => packs.inputs.push(Port { number, rows, bytes }),
                Space::Output(number) => packs.outputs.push(Port { number, rows, bytes }),
                Space::Sum(number) => packs.sums.push(Port { number, rows, bytes }),
                _ => {}
            }
        }
        Some(packs)
    }

    pub fn code(&self) -> &[u8] {
        self.code.instructions()
    }

    pub fn lanes(&self) -> usize {
        self.layout.lanes
    }

    /// Where an array with lanes lies among the locals.
    pub(super) fn interleaved(&self, id: ArrayId) -> Option<(Rows, Range<usize>)> {
        let (Site::Interleaved(offset), array) = (self.layout.sites[id.0]?, self.program.array(id)) else { return None };
        let rows = Rows { lanes: self.lanes(), cell_bytes: array.held_cell().bytes(), len: array.len };
        Some((rows, offset..offset + rows.lanes * rows.cell_bytes * rows.len))
    }

    pub(super) fn shared<'a>(&'a self, job: &'a Job, id: ArrayId) -> &'a [u8] {
        match &self.program.array(id).space {
            Space::Shared(number) => job.operands[*number].bytes,
            Space::Table(bytes) => bytes,
            _ => unreachable!("any other array is among the locals"),
        }
    }

    pub fn work(&self, job: &Job, shares: Shares) -> Result<(), Error> {
        let scratch_bytes = self.pauses.iter().map(|pause| pause.scratch_bytes).max().unwrap_or(0);
        with_workspace(job.pool, self.code.bytes() + scratch_bytes, |memory| {
            let (memory, scratch) = memory.split_at_mut(self.code.bytes());
            self.sums.iter().for_each(|sum| memory[sum.bytes.clone()].fill(0));
            for (mut share, partial) in shares {
                let sums = job.sums_in(partial);
                while let Some(pack) = share.take(self.lanes()) {
                    let elements = pack.elements.clone();
                    self.run(job, pack, memory, scratch)?;
                    // The lanes' sums wait for the end of the share, unless a lane's next element has another row or
                    // is none of its own.
                    let has_one_row = |sum: &Port| job.result_maps[sum.number].rows() == 1;
                    for sum in self.sums.iter().filter(|sum| share.elements.len() < self.lanes() || !has_one_row(sum)) {
                        sum.settle(job, &sums, elements.clone(), memory);
                    }
                }
            }
            Ok(())
        })?
    }

    fn run(&self, job: &Job, pack: Share, memory: &mut [u8], scratch: &mut [u8]) -> Result<(), Error> {
        let (first, count) = (pack.elements.start, pack.elements.len());
        for Port { number, rows, bytes } in &self.inputs {
            let row = |lane: usize| job.part(*number, rows.len * rows.cell_bytes, first + lane.min(count - 1));
            let from: SmallVec<[_; 32]> = (0..self.lanes()).map(row).map(Source::new).collect();
            rows.interleave(self.level, &from, Sink::over(&mut memory[bytes.clone()]));
        }
        let bindings = self.layout.buffers.iter().map(|&id| Binding::Read(self.shared(job, id)));
        let mut running = self.code.start(memory, job.stop, bindings);
        loop {
            match running.resume() {
                _ if job.is_stopped() => return Err(Error::Stopped),
                Exit::Stopped => return Err(Error::Stopped),
                Exit::Paused(site) => self.pauses[site].serve(self, job, (first, count), running.locals(), scratch)?,
                Exit::Finished => break,
            }
        }
        let (locals, mut targets) = (running.locals(), pack.outputs);
        for Port { number, rows, bytes } in &self.outputs {
            rows.separate(self.level, Source::new(&locals[bytes.clone()]), Sink::new(targets[*number].0), count);
        }
        job.pool.finished(count);
        Ok(())
    }
}

impl Port {
    /// Adds each element's lane to its row of the share's sum, and clears all lanes.
    fn settle(&self, job: &Job, sums: &Sums, elements: Range<usize>, memory: &mut [u8]) {
        let terms: &mut [f64] = bytemuck::cast_slice_mut(&mut memory[self.bytes.clone()]);
        let rows: SmallVec<[_; 32]> = elements.map(|element| job.sum(sums, self.number, element)).collect();
        for (entry, lanes) in terms.chunks_mut(self.rows.lanes).enumerate() {
            rows.iter().zip(&*lanes).for_each(|(row, term)| row[entry].set(row[entry].get() + term));
            lanes.fill(0.0);
        }
    }
}
