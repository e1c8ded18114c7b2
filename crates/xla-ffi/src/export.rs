//! What a library shows to Python.

use std::ffi::{CString, c_char};
use std::sync::OnceLock;

use serde_json::json;

use crate::definition::{Definition, Handler};
use crate::raw::entry::{Entry, entry};

/// Makes a `cdylib` a plugin with the given handlers. Use it once, anywhere in the crate.
#[macro_export]
macro_rules! export {
    ($($handler:path),* $(,)?) => {
        const _: () = {
            use $crate::__private::{Entry, Export, Library};

            static LIBRARY: Library = Library::new(&[$(Export::of::<$handler>()),*]);

            #[unsafe(no_mangle)]
            extern "C" fn xla_ffi_manifest() -> *const ::core::ffi::c_char {
                LIBRARY.manifest()
            }

            #[unsafe(no_mangle)]
            extern "C" fn xla_ffi_entry(index: usize) -> ::core::option::Option<Entry> {
                LIBRARY.entry(index)
            }
        };
    };
}

pub struct Export {
    definition: &'static Definition,
    entry: Entry,
}

impl Export {
    pub const fn of<H: Handler>() -> Self {
        Self { definition: H::DEFINITION, entry: entry::<H> }
    }
}

pub struct Library {
    exports: &'static [Export],
    manifest: OnceLock<CString>,
}

impl Library {
    pub const fn new(exports: &'static [Export]) -> Self {
        Self { exports, manifest: OnceLock::new() }
    }

    pub fn manifest(&self) -> *const c_char {
        let describe = |Export { definition, .. }: &Export| {
            let Definition { name, target, platform, doc, .. } = definition;
            json!({"name": name, "target": target, "platform": platform, "doc": doc, "stateful": definition.state().is_some()})
        };
        let write = || json!({"version": 1, "handlers": self.exports.iter().map(describe).collect::<Vec<_>>()});
        self.manifest.get_or_init(|| CString::new(write().to_string()).unwrap_or_default()).as_ptr()
    }

    pub fn entry(&self, index: usize) -> Option<Entry> {
        self.exports.get(index).map(|export| export.entry)
    }
}
