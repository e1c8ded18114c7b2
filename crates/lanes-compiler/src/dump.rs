//! Writes the stages of a compilation to files, for whoever works on the compiler.

use std::fs;
use std::path::PathBuf;
use std::sync::Once;

/// A folder, or nowhere.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Dump(pub Option<PathBuf>);

impl Dump {
    #[must_use]
    pub fn within(&self, name: &str) -> Self {
        Self(self.0.as_ref().map(|folder| folder.join(name)))
    }

    /// The first file that cannot be written is reported on standard error. None fails a computation.
    pub fn write(&self, name: &str, text: impl FnOnce() -> String) {
        let Some(folder) = &self.0 else { return };
        if let Err(error) = fs::create_dir_all(folder).and_then(|()| fs::write(folder.join(name), text())) {
            static REPORT: Once = Once::new();
            REPORT.call_once(|| eprintln!("jax-lanes: cannot dump {name} into {}: {error}", folder.display()));
        }
    }
}
