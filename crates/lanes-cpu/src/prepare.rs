//! Readies a lane program for tiles.

use lanes_compiler::ir::{Inst, Program};
use lanes_compiler::{math, passes};

/// The rewrites that suit tiles, and would not suit a GPU.
pub fn prepare(program: &Program) -> Program {
    let program = math::expand(&passes::speculate_cheap_arms(program));
    let program = passes::remove_dead_code(passes::remove_passthroughs(&passes::hoist_invariants(program)));
    passes::remove_dead_code(passes::stride_cheap_loops(&program))
}

/// What one element costs, roughly, in simple operations.
pub fn guess_price(insts: &[Inst]) -> usize {
    const STEPS: usize = 16;
    const MOVE: usize = 16;
    let price = |inst: &Inst| match inst {
        Inst::Apply { op, .. } => op.cost(),
        Inst::Switch(switch) => switch.arms.iter().map(|arm| guess_price(&arm.insts)).fold(MOVE, usize::max),
        Inst::Loop(repeat) => guess_price(&repeat.body.insts).saturating_add(MOVE).saturating_mul(STEPS),
        _ => MOVE,
    };
    insts.iter().map(price).fold(0, usize::saturating_add)
}
