//! How long a call takes with so many threads to an element.
//!
//! The card is always taken to be the same large one, so that a call rounds alike wherever it runs.

use lanes_compiler::ir::{Inst, Program, Space};

use super::loops::as_loops;
use super::prices::{LARGE, NANOSECONDS, Prices, is_large};
use super::team::{Dealer, Load, Room, Slots, add_scratch};
use super::{WARP, watch};

/// How many threads may share an element.
pub const TEAMS: [usize; 7] = [1, 8, 32, 64, 128, 256, 512];

const MULTIPROCESSORS: usize = 128;
const SHARED_BYTES: usize = 224 << 10;

/// How much longer a warp takes for each doubling of its elements, if they take their own branches and steps.
const DIVERGENCE: f64 = 0.2;

/// The nanoseconds for which one addition to a sum keeps the second-level cache busy.
const ATOMIC: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub team: usize,
    pub nanoseconds: f64,
    /// If every loop takes all the steps that it can. It may be infinite.
    pub most_nanoseconds: f64,
}

/// The fastest of some sizes of team, or `None` if none of them can run the program's routines.
pub fn fastest(program: &Program, elements: usize, teams: &[usize]) -> Option<Estimate> {
    let (mut program, _) = as_loops(program);
    add_scratch(&mut program);
    let program = &program;
    let (prices, mut diverges, mut additions) = (Prices::of(program), false, 0.0);
    prices.weigh(&program.body, 1.0, &mut |inst, times| match inst {
        Inst::Switch(_) => diverges = true,
        Inst::Loop(repeat) => diverges |= prices.counted_steps(repeat).is_none(),
        Inst::Store { array, .. } if matches!(program.array(*array).space, Space::Sum(_)) => additions += times,
        _ => {}
    });
    let (dealer, slots) = (Dealer::new(&prices), Slots::of(&prices));
    let stretch = watch::stretch(&prices, &program.body);
    let estimate = |&team: &usize| {
        let price = if team == 1 { prices.lone() } else { dealer.deal(team).price };
        let neighbours = if diverges { (WARP / team).min(elements).max(1).ilog2() } else { 0 };
        let nanoseconds = NANOSECONDS * price * (1.0 + DIVERGENCE * f64::from(neighbours));
        let load = Load { team, elements: elements.div_ceil(MULTIPROCESSORS), nanoseconds, shared_bytes: SHARED_BYTES };
        let running = Room::best(&slots, load).nanoseconds * if is_large(program) { LARGE } else { 1.0 };
        let nanoseconds = running + ATOMIC * additions * elements as f64;
        Estimate { team, nanoseconds, most_nanoseconds: nanoseconds * stretch }
    };
    let possible = teams.iter().map(estimate).filter(|estimate| estimate.nanoseconds.is_finite());
    possible.min_by(|a, b| a.nanoseconds.total_cmp(&b.nanoseconds))
}
