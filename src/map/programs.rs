//! Compiles a program once, although Python asks about it and then XLA instantiates it.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lanes_compiler::Compiled;
use xla_ffi::{Attributes, Error, Result};

/// Enough for the calls of one jitted function, which are all lowered before the first is instantiated.
const KEPT: usize = 16;

type Recent = VecDeque<(String, Arc<Compiled>)>;

fn recent() -> MutexGuard<'static, Recent> {
    static RECENT: Mutex<Recent> = Mutex::new(VecDeque::new());
    RECENT.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn compile(text: &str) -> Result<Arc<Compiled>, lanes_compiler::Error> {
    if let Some((_, compiled)) = recent().iter().find(|(known, _)| known == text) {
        return Ok(Arc::clone(compiled));
    }
    let compiled = Arc::new(lanes_compiler::compile(text)?);
    let mut recent = recent();
    recent.truncate(KEPT - 1);
    recent.push_front((text.to_owned(), Arc::clone(&compiled)));
    Ok(compiled)
}

/// The program of a call site. Python sends none that is unsupported, so that too is an invalid argument.
pub fn from_attributes(attributes: &Attributes<'_>) -> Result<Arc<Compiled>> {
    compile(attributes.get("program")?).map_err(Error::invalid_argument)
}
