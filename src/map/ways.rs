//! Compiles a program for each way only when that is asked for, and chooses between them on a CPU.

use std::sync::{Arc, OnceLock};

use lanes_compiler::ir::{Program, count};
use lanes_compiler::{Compiled, Profile, Way};
use lanes_cpu::Level;
use xla_ffi::{Error, Result};

use super::programs;

/// For tests and benchmarks: the way to take whenever it can run the program. With "team", a CPU runs along what a
/// GPU's team would.
const VARIABLE: &str = "JAX_LANES_WAY";

pub struct Ways {
    text: String,
    has_teams: bool,
    pub level: Level,
    pub forced: Option<Way>,
    /// Absent if the program does not compile to run along.
    pub profile: Option<Profile>,
    pub has_machine_code: bool,
    compiled: [OnceLock<Result<Arc<Compiled>, lanes_compiler::Error>>; 2],
}

impl Ways {
    pub fn new(text: &str, on_gpu: bool) -> Result<Self> {
        let (forced, as_team) = forced()?;
        let has_teams = on_gpu || as_team;
        let level = Level::detect().map_err(Error::invalid_argument)?;
        let (compiled, has_machine_code) = (Default::default(), level.has_machine_code());
        let mut ways = Self { text: text.into(), has_teams, level, forced, profile: None, has_machine_code, compiled };
        ways.profile =
            ways.compiled(Way::Along).ok().map(|compiled| Profile::of(&compiled.program).with_updates(compiled));
        Ok(ways)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn compiled(&self, way: Way) -> Result<&Compiled, &lanes_compiler::Error> {
        self.compiled[way as usize].get_or_init(|| programs::compile(&self.text, way, self.has_teams)).as_deref()
    }

    /// The faster way for so many elements, unless only the other compiles to something that `fits`.
    pub fn choose(
        &self,
        elements: usize,
        fits: impl Fn(&Compiled) -> bool,
    ) -> Result<(Way, &Compiled), &lanes_compiler::Error> {
        let faster =
            self.profile.filter(|_| self.has_machine_code).map_or(Way::Across, |profile| profile.way(elements));
        let first = self.forced.unwrap_or(faster);
        let second = if first == Way::Across { Way::Along } else { Way::Across };
        let attempt = |way| self.compiled(way).map(|compiled| (way, compiled));
        let fitting =
            [first, second].into_iter().find_map(|way| attempt(way).ok().filter(|(_, compiled)| fits(compiled)));
        fitting.map_or_else(|| attempt(Way::Along).or_else(|error| attempt(Way::Across).map_err(|_| error)), Ok)
    }
}

pub fn instructions(program: &Program) -> usize {
    count(&program.body, |_| true)
}

fn forced() -> Result<(Option<Way>, bool)> {
    match &*std::env::var_os(VARIABLE).unwrap_or_default().to_string_lossy() {
        "" => Ok((None, false)),
        "across" => Ok((Some(Way::Across), false)),
        name @ ("along" | "team") => Ok((Some(Way::Along), name == "team")),
        name => Err(Error::invalid_argument(format_args!(r#"{VARIABLE} is {name:?}, expected "across" or "along""#))),
    }
}
