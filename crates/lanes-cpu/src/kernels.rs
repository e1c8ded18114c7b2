//! A plan's kernels in runnable form. Both forms give the same bits.

use std::ops::Range;

use crate::Level;
use crate::interpreter::Interpreted;
#[cfg(target_arch = "x86_64")]
use crate::machine::Executable;
use crate::memory::Region;
use crate::plan::Plan;

pub enum Kernels {
    #[cfg(target_arch = "x86_64")]
    Machine(Executable),
    Interpreted(Vec<Interpreted>),
}

impl Kernels {
    /// Machine code, unless the level has no encoder or the system refuses executable memory.
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub fn fastest(plan: &Plan, level: Level) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let Some(executable) = Executable::compile(&plan.kernels, level, plan.bytes) {
            return Self::Machine(executable);
        }
        Self::interpreted(plan)
    }

    pub fn interpreted(plan: &Plan) -> Self {
        Self::Interpreted(plan.kernels.iter().map(|kernel| Interpreted::new(kernel, plan.bytes)).collect())
    }

    /// Where their scratch ends in the workspace.
    pub fn end(&self) -> usize {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Machine(executable) => executable.end(),
            Self::Interpreted(kernels) => kernels.iter().map(|kernel| kernel.end).max().unwrap_or(0),
        }
    }

    /// `lanes` starts at a multiple of [`LANE_BLOCK`](crate::plan::LANE_BLOCK).
    #[inline]
    pub fn run(&self, kernel: usize, level: Level, workspace: Region, lanes: Range<usize>) {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Machine(executable) => executable.run(kernel, workspace, lanes),
            Self::Interpreted(kernels) => kernels[kernel].run(level, workspace, lanes),
        }
    }
}
