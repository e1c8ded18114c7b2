//! Chooses between across and along on a GPU, and how many threads share an element.

use lanes_compiler::ir::{Callee, Inst, Program, count};
use lanes_compiler::{Compiled, Error, Way};
use lanes_cuda::{Estimate, Scheduling, TEAMS, fastest};
use lanes_routines::{Method, Routine};

use super::ways::{Ways, instructions};

/// Across writes arrays out. It may make a program this long, which NVRTC takes about a second for, or twice as long.
const WRITTEN_OUT: usize = 3000;

/// The largest array that across writes out.
const DISSOLVED: usize = 1024;

/// Along must be estimated to be so much faster, since across can also sort or refill its warps.
const MARGIN: f64 = 1.3;

/// Arrays of more bytes do not stay in a thread's registers, which makes it several times slower than estimated.
const IN_REGISTERS: usize = 2048;
const SPILLED: f64 = 6.0;

pub struct Choice<'a> {
    pub way: Way,
    pub compiled: &'a Compiled,
    pub estimate: Estimate,
}

/// The fastest way for so many elements among those that compile quickly to something that `fits`.
pub fn choose(
    ways: &Ways,
    elements: usize,
    scheduling: Scheduling,
    fits: impl Fn(&Compiled) -> bool,
) -> Result<Choice<'_>, Error> {
    let attempt = |way, teams: &[usize]| {
        let compiled = ways.compiled(way).ok().filter(|compiled| fits(compiled))?;
        Some(Choice { way, compiled, estimate: fastest(&compiled.program, elements, teams)? })
    };
    let across = || attempt(Way::Across, &[1]);
    let chosen = match (scheduling, ways.forced) {
        (Scheduling::Team(team), _) => attempt(Way::Along, &[team]),
        (_, Some(Way::Along)) => attempt(Way::Along, &TEAMS[1..]),
        (Scheduling::Plain | Scheduling::Refill, _) | (_, Some(Way::Across)) => across(),
        (Scheduling::Auto, None) => None,
    };
    let chosen = chosen.or_else(|| {
        let Some(along) = attempt(Way::Along, &TEAMS) else { return across() };
        let (program, own) = (&along.compiled.program, instructions(&along.compiled.program));
        let (longest, written_out) = (WRITTEN_OUT.max(2 * own), written_out(program, &program.body));
        let is_better = |across: &Choice| {
            let slower = if ways.profile.is_some_and(|it| it.held_bytes > IN_REGISTERS) { SPILLED } else { 1.0 };
            let is_faster = slower * across.estimate.nanoseconds <= MARGIN * along.estimate.nanoseconds;
            !has_arrays(program) || is_faster && instructions(&across.compiled.program) <= longest
        };
        (written_out <= 2.0 * longest as f64).then(across).flatten().filter(is_better).or(Some(along))
    });
    chosen.ok_or_else(|| refusal(ways))
}

/// A program that `fits`, for what the ways have in common.
pub fn either(ways: &Ways, fits: impl Fn(&Compiled) -> bool) -> Result<&Compiled, Error> {
    let mut programs = [Way::Along, Way::Across].into_iter().filter_map(|way| ways.compiled(way).ok());
    programs.find(|compiled| fits(compiled)).or_else(|| ways.compiled(Way::Along).ok()).ok_or_else(|| refusal(ways))
}

fn refusal(ways: &Ways) -> Error {
    let error = [Way::Along, Way::Across].into_iter().find_map(|way| ways.compiled(way).err());
    error.cloned().unwrap_or_else(|| Error::Invalid("a GPU has no way to it with these results".into()))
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
                Callee::Plugin { .. } => 1.0,
            },
            Inst::Fill { array, .. } | Inst::Copy { to: array, .. } => {
                Some(program.array(*array).len).filter(|&len| len <= DISSOLVED).unwrap_or(1) as f64
            }
            _ => 1.0 + inside,
        }
    };
    insts.iter().map(size).sum()
}
