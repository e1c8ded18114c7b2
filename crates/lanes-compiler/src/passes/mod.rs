//! Rewrites and analyses of a lane program, one to a file. Each takes time in proportion to the program's size.

mod dead_code;
mod fuse;
pub(crate) mod graph;
mod hoist;
mod passthrough;
mod speculate;
mod stride;
mod uniformity;

pub use dead_code::remove_dead_code;
pub use hoist::hoist_invariants;
pub use passthrough::remove_passthroughs;
pub use speculate::speculate_cheap_arms;
pub use stride::stride_cheap_loops;
pub use uniformity::Uniformity;

use crate::ir::{Inst, Program};

/// The same results from less work. Multiply-adds are fused here, once, so that all back ends agree on them.
pub fn optimize(program: Program) -> Program {
    let program = remove_dead_code(remove_passthroughs(&remove_dead_code(program)));
    remove_dead_code(fuse::fuse_multiply_adds(&program))
}

/// The price of running instructions that nobody may need, in simple vector instructions. `None` if they write memory
/// or hold control flow.
fn price_of_pure(insts: &[Inst]) -> Option<usize> {
    /// A load moves one lane at a time.
    const LOAD: usize = 24;
    let price = |inst: &Inst| match inst {
        Inst::Apply { op, .. } => Some(op.cost()),
        Inst::Load { .. } => Some(LOAD),
        _ => None,
    };
    insts.iter().map(price).sum()
}
