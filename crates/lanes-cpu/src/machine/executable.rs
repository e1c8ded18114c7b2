//! Executable memory, and the one place that jumps into it.

#![allow(unsafe_code)]

use std::ops::Range;

use memmap2::{Mmap, MmapMut};

use crate::memory::Region;
use crate::plan::LANE_BLOCK;
use crate::workspace::ALIGNMENT;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub start: usize,
    /// The offsets of the last narrow row and the last wide row that the kernel touches.
    pub reaches: [usize; 2],
}

/// The pages are filled while writable, then made executable and no longer writable. Dropping this unmaps them.
pub struct Executable {
    pages: Mmap,
    constants: usize,
    entries: Vec<Entry>,
    end: usize,
}

impl Executable {
    /// Only the assembler calls this: `run` trusts the code to reach no further than `entries` and `end` say.
    pub(super) fn load(code: &[u8], constants: &[u8], entries: Vec<Entry>, end: usize) -> Option<Self> {
        let start = code.len().next_multiple_of(ALIGNMENT);
        let mut pages = MmapMut::map_anon(start + constants.len()).ok()?;
        pages[..code.len()].copy_from_slice(code);
        pages[start..].copy_from_slice(constants);
        Some(Self { pages: pages.make_exec().ok()?, constants: start, entries, end })
    }

    /// Where the code's scratch ends in the workspace.
    pub fn end(&self) -> usize {
        self.end
    }

    #[inline]
    pub fn run(&self, kernel: usize, workspace: Region, lanes: Range<usize>) {
        type Kernel = unsafe extern "sysv64" fn(workspace: *mut u8, lanes: usize, constants: *const u8, first: usize);
        let (Entry { start, reaches: [narrow, wide] }, memory) = (self.entries[kernel], workspace.as_raw());
        assert!(lanes.start.is_multiple_of(LANE_BLOCK), "a strip starts with a block");
        let padded = lanes.end.min(memory.len()).next_multiple_of(LANE_BLOCK);
        assert!(self.end.max(narrow + 4 * padded).max(wide + 8 * padded) <= memory.len(), "the workspace is too small");
        // SAFETY: `start` is where the assembler began a function of this signature, made of instructions that its
        // `Level` proved the CPU to have. The function reads its own constants, and touches the workspace below `end`
        // and in rows up to `reaches`, below lane `padded`, all just checked. A `Region` allows such writes.
        unsafe {
            let function = std::mem::transmute::<*const u8, Kernel>(self.pages.as_ptr().add(start));
            function(memory.cast(), lanes.len(), self.pages.as_ptr().add(self.constants), lanes.start);
        }
    }
}
