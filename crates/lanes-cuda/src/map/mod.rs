//! Plans a lane program as one kernel, in which a thread runs one element at a time.

mod expression;
mod printer;
mod schedule;
mod storage;
mod sums;

use lanes_compiler::grid::RowMap;
use lanes_compiler::ir::{Inst, Op, Program, walk};

pub use self::schedule::Scheduling;
use self::schedule::{MAX_TILE, Schedule};
use self::storage::{Storage, WARP};
use crate::job::{Draft, Launch, MAX_BLOCKS, Word};
use crate::{Error, Gpu, Job, Result};

const OPS: &str = include_str!("ops.cuh");
const SCHEDULES: &str = include_str!("schedules.cuh");

/// The fixed parts of a kernel's text.
#[cfg(test)]
pub(crate) const HEADERS: [&str; 3] = [OPS, SCHEDULES, sums::SOURCE];

const BLOCK: usize = 128;

/// Threads take turns rather than let their locals fill more workspace than this.
const LOCALS_BYTES: usize = 1 << 30;

/// A program with more elementary functions than this calls them, or NVRTC would take minutes.
const MAX_INLINED_FUNCTIONS: usize = 96;

/// A call of a program. Its buffers are the operands, then the results.
#[derive(Clone, Copy, Debug)]
pub struct Map<'a> {
    pub program: &'a Program,
    pub elements: usize,
    pub operands: &'a [RowMap],
    pub results: &'a [RowMap],
    /// If given, the last result is a byte for each element, and the job fails at the first that has this value.
    pub fatal_status: Option<u8>,
    pub scheduling: Scheduling,
}

impl Map<'_> {
    pub fn job(&self, gpu: Gpu) -> Result<Job> {
        self.program.verify().map_err(|malformed| Error::Mismatch(malformed.to_string()))?;
        let schedule = Schedule::of(self.program, self.scheduling);
        // Large tiles sort better, but every multiprocessor should get some.
        let tile = (self.elements / gpu.threads * BLOCK).clamp(BLOCK, MAX_TILE);
        let mut draft = Draft::default();
        draft.words.extend([self.elements, tile].map(Word::Number));
        let storage = Storage::plan(self, &mut draft)?;

        let mut blocks = match schedule {
            Schedule::Plain => self.elements.div_ceil(BLOCK),
            Schedule::Sorted { .. } => self.elements.div_ceil(tile),
            Schedule::Refilled { .. } => self.elements.min(gpu.threads).div_ceil(BLOCK),
        };
        if let Some((thread_bytes, argument)) = storage.spilled {
            let block_bytes = thread_bytes.saturating_mul(BLOCK);
            blocks = blocks.min(gpu.threads / BLOCK).min((LOCALS_BYTES / block_bytes).max(1));
            let threads = (blocks * BLOCK).min(self.elements).next_multiple_of(WARP);
            draft.words[argument] = draft.reserve(thread_bytes.saturating_mul(threads));
        }
        if blocks > 0 {
            draft.launches.push(Launch::covering(c"lanes_map", blocks.saturating_mul(BLOCK), BLOCK));
        }
        draft.launches.extend(&storage.sums.launches);

        let watch = self.fatal_status.map(|status| self.watch(status, gpu, &mut draft)).unwrap_or_default();

        let takes_turns = storage.spilled.is_some() || blocks > MAX_BLOCKS;
        let elementary = if self.functions() <= MAX_INLINED_FUNCTIONS { "INLINE" } else { "__device__ __noinline__" };
        let Storage { tables, pointers, sums, .. } = &storage;
        let (sums, statements) = (&sums.source, schedule.print(self.program, &storage, takes_turns));
        Ok(draft.finish(&format!(
            "#define ELEMENTARY {elementary}\n{OPS}\n{SCHEDULES}\n{sums}{tables}\
             KERNEL(lanes_map, {BLOCK}) {{\n{pointers}{statements}}}\n{watch}"
        )))
    }

    /// Plans the search for a fatal status, and returns its kernel.
    fn watch(&self, status: u8, gpu: Gpu, draft: &mut Draft) -> String {
        let Some(need) = draft.needs.last_mut() else { return String::new() };
        need.bytes = need.bytes.max(self.elements);
        let fault = draft.reserve_zeroed(size_of::<u64>());
        draft.fault = Some(fault);
        draft.launches.push(Launch::covering(c"lanes_find_fault", self.elements.min(gpu.threads), BLOCK));
        let (statuses, fault) = (draft.argument(Word::Buffer(draft.needs.len() - 1)), draft.argument(fault));
        format!("KERNEL(lanes_find_fault, {BLOCK}) {{ find_fault(a.word[0], {statuses}, {status}, {fault}); }}\n")
    }

    fn functions(&self) -> usize {
        let mut count = 0;
        walk(&self.program.body, &mut |inst| {
            if let Inst::Apply { dst, op, .. } = inst {
                let op = if let Op::Patch(inner) = op { inner } else { op };
                count += usize::from(self.program.values.ty(*dst).is_float() && op.cost() >= Op::Rem.cost());
            }
        });
        count
    }
}
