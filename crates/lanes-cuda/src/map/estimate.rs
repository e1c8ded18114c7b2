//! How long a call takes with so many threads to an element.
//!
//! The card is always taken to be the same large one, so that a call rounds alike wherever it runs.

use lanes_compiler::ir::{Callee, Inst, Program, Space, count};
use lanes_routines::{Method, Routine};

use super::prices::{LARGE, NANOSECONDS, Prices, is_large};
use super::team::{Dealer, Load, Room, Slots};
use super::{WARP, as_printed};

/// How many threads may share an element.
pub const TEAMS: [usize; 7] = [1, 8, 32, 64, 128, 256, 512];

const MULTIPROCESSORS: usize = 128;
const SHARED_BYTES: usize = 224 << 10;

/// How much longer a warp takes for each doubling of its elements, if they take their own branches and steps.
const DIVERGENCE: f64 = 0.2;

/// The nanoseconds for which one addition to a sum keeps the second-level cache busy.
const ATOMIC: f64 = 0.02;

/// The nanoseconds that a call takes to start, and at least for each byte that it passes.
pub const CALL: f64 = 25_000.0;
pub const BYTE: f64 = 0.0003;

/// Across writes arrays out. It may make a program this long, which NVRTC takes about a second for, or twice as long.
const WRITTEN_OUT: usize = 3000;

/// The largest array that across writes out.
const DISSOLVED: usize = 1024;

/// What across gains beyond its estimate, since it can also sort or refill its warps.
const SCHEDULED: f64 = 1.3;

/// Arrays of more bytes do not stay in a thread's registers, which makes it several times slower than estimated.
const IN_REGISTERS: usize = 2048;
const SPILLED: f64 = 6.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub team: usize,
    pub nanoseconds: f64,
    /// If every loop takes all the steps that it can. It may be infinite.
    pub most_nanoseconds: f64,
}

/// The fastest of some sizes of team, or `None` if none of them can run the program's routines.
pub fn fastest(program: &Program, elements: usize, teams: &[usize]) -> Option<Estimate> {
    let program = &as_printed(program);
    let (prices, mut diverges, mut additions) = (Prices::of(program), false, 0.0);
    prices.trips.weigh(&program.body, 1.0, &mut |inst, times| match inst {
        Inst::Switch(_) => diverges = true,
        Inst::Loop(repeat) => diverges |= prices.trips.counted(repeat).is_none(),
        Inst::Store { array, .. } if matches!(program.array(*array).space, Space::Sum(_)) => additions += times,
        _ => {}
    });
    let (dealer, slots) = (Dealer::new(&prices), Slots::of(&prices));
    let stretch = prices.trips.stretch(&program.body);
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

/// From the time of a call's kernel to all of its time.
pub fn whole_call(program: &Program, elements: usize, kernel: f64) -> f64 {
    let passed = program.arrays.iter().filter(|array| matches!(array.space, Space::Input(_) | Space::Output(_)));
    CALL + kernel.max(BYTE * elements as f64 * passed.map(|array| array.bytes() as f64).sum::<f64>())
}

/// Whether a program for along might compile soon enough for across.
pub fn is_worth_writing_out(along: &Program) -> bool {
    written_out(along, &along.body) <= 2.0 * longest_across(along) as f64
}

/// What the time of a kernel for across counts for beside one for along. It is infinite if it would compile slowly.
pub fn rank_across(along: &Program, across: &Program, nanoseconds: f64) -> f64 {
    if !has_arrays(along) {
        return 0.0;
    }
    if count(&across.body, |_| true) > longest_across(along) {
        return f64::INFINITY;
    }
    nanoseconds / SCHEDULED * if along.local_bytes() > IN_REGISTERS { SPILLED } else { 1.0 }
}

fn longest_across(along: &Program) -> usize {
    WRITTEN_OUT.max(2 * count(&along.body, |_| true))
}

fn has_arrays(program: &Program) -> bool {
    let is_on_array =
        |inst: &Inst| matches!(inst, Inst::ForEach(_) | Inst::Invoke(_) | Inst::Fill { .. } | Inst::Copy { .. });
    count(&program.body, is_on_array) > 0
}

/// About how long across would make a program for along. That is far quicker to tell than to try.
fn written_out(program: &Program, insts: &[Inst]) -> f64 {
    let size = |inst: &Inst| {
        let inside: f64 = inst.blocks().iter().map(|block| written_out(program, &block.insts)).sum();
        match inst {
            Inst::ForEach(each) if each.count <= DISSOLVED => each.count as f64 * inside,
            Inst::Invoke(invoke) => match invoke.callee {
                // Its vectors would have other signs than those of a team, on which a derivative may run.
                Callee::Library(Routine { method: Method::Eigen { .. } | Method::Singular { .. }, .. }) => {
                    f64::INFINITY
                }
                Callee::Library(routine) => routine.method.work() * routine.batch as f64,
                _ => 1.0,
            },
            Inst::Fill { array, .. } | Inst::Copy { to: array, .. } => {
                Some(program.array(*array).len).filter(|&len| len <= DISSOLVED).unwrap_or(1) as f64
            }
            _ => 1.0 + inside,
        }
    };
    insts.iter().map(size).sum()
}
