//! Compiles a program once for each way, although Python asks about it and then XLA instantiates it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanes_compiler::{Compiled, Way};

/// Enough for the calls of one jitted function, which are all lowered before the first is instantiated.
const KEPT: usize = 32;

/// A way, and whether it is for a team.
type Goal = (Way, bool);

type Recent = VecDeque<(String, Goal, Arc<Compiled>)>;

fn recent() -> MutexGuard<'static, Recent> {
    static RECENT: Mutex<Recent> = Mutex::new(VecDeque::new());
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn compile(text: &str, way: Way, has_teams: bool) -> Result<Arc<Compiled>, lanes_compiler::Error> {
    let goal @ (_, is_for_team) = (way, has_teams && way == Way::Along);
    if let Some((.., compiled)) = recent().iter().find(|known| known.1 == goal && known.0 == text) {
        return Ok(Arc::clone(compiled));
    }
    let compiled = Arc::new(if is_for_team {
        lanes_compiler::compile_for_team(text)
    } else {
        lanes_compiler::compile(text, way)
    }?);
    let mut recent = recent();
    recent.truncate(KEPT - 1);
    recent.push_front((text.to_owned(), goal, Arc::clone(&compiled)));
    Ok(compiled)
}
