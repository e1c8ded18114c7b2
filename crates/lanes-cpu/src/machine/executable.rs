//! The two places that jump into machine code.
//!
//! # Soundness
//! This module checks the memory that it hands to the code against what the code was compiled for. That the code keeps
//! to it rests on the rest of `machine`, which is safe Rust but trusted: a mistake there is undefined behaviour. The
//! random programs in the tests are the guard against one.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::atomic::AtomicBool;

use lanes_compiler::ir::{Array, Space};

use super::pages::Pages;
use super::{ElementFn, KernelFn};
use crate::along::{Layout, Site};
use crate::memory::Region;
use crate::plan::{LANE_BLOCK, MAX_LANES};
use crate::workspace::ALIGNMENT;

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub start: usize,
    /// The offsets of the last narrow row and the last wide row that the kernel touches.
    pub reaches: [usize; 2],
}

/// The kernels of a tile.
pub struct Executable {
    pages: Pages,
    kernels: Vec<Entry>,
    retirements: Vec<Entry>,
    end: usize,
}

impl Executable {
    /// `call` trusts the code to reach no further than the entries and `end` say.
    pub(super) fn new(pages: Pages, kernels: Vec<Entry>, retirements: Vec<Entry>, end: usize) -> Self {
        Self { pages, kernels, retirements, end }
    }

    /// Where the code's scratch ends in the workspace.
    pub fn end(&self) -> usize {
        self.end
    }

    /// The name and the instructions of each function.
    pub fn functions(&self) -> Vec<(String, &[u8])> {
        let named = |kind, entries: &[Entry]| -> Vec<_> {
            entries.iter().enumerate().map(|(number, entry)| (format!("{kind} {number}"), entry.start)).collect()
        };
        let starts = [named("kernel", &self.kernels), named("retirement", &self.retirements)].concat();
        let (code, ends) = (self.pages.code(), starts.iter().skip(1).map(|&(_, start)| start));
        starts
            .iter()
            .zip(ends.chain([code.len()]))
            .map(|((name, start), end)| (name.clone(), &code[*start..end]))
            .collect()
    }

    #[inline]
    pub fn run(&self, kernel: usize, workspace: Region, lanes: Range<usize>) {
        self.call(self.kernels[kernel], workspace, lanes);
    }

    /// Returns how many lanes are left.
    #[inline]
    pub fn retire(&self, retirement: usize, workspace: Region, lanes: usize) -> usize {
        assert!((1..=MAX_LANES).contains(&lanes), "the mask has a bit for each lane");
        self.call(self.retirements[retirement], workspace, 0..lanes)
    }

    /// Only a retirement returns anything that has a meaning.
    #[inline]
    fn call(&self, Entry { start, reaches: [narrow, wide] }: Entry, workspace: Region, lanes: Range<usize>) -> usize {
        let memory = workspace.as_raw();
        assert!(lanes.start.is_multiple_of(LANE_BLOCK), "a strip starts with a block");
        let padded = lanes.end.min(memory.len()).next_multiple_of(LANE_BLOCK);
        assert!(self.end.max(narrow + 4 * padded).max(wide + 8 * padded) <= memory.len(), "the workspace is too small");
        // SAFETY: `start` is where the assembler began a function of this signature, made of instructions that its
        // `Level` proved the CPU to have. The function reads its own constants, and touches the workspace below `end`
        // and in rows up to `reaches`, below lane `padded`, all just checked. A `Region` allows such writes.
        unsafe {
            let function = std::mem::transmute::<*const u8, KernelFn>(self.pages.at(start));
            function(memory.cast(), lanes.len(), self.pages.constants(), lanes.start)
        }
    }
}

// An element's memory is its locals and then its frame, whose address the code is given. The frame starts with the
// addresses of the stop flag, of the frame itself and of each buffer, and goes on with scratch.
pub(super) const STOP_FLAG: usize = 0;
pub(super) const OWN_ADDRESS: usize = 8;

pub(super) const fn pointer_slot(buffer: usize) -> usize {
    16 + 8 * buffer
}

// What the code returns, unless it is the number of a pause.
pub(super) const FINISHED: u32 = u32::MAX;
pub(super) const STOPPED: u32 = u32::MAX - 1;

/// Offsets in an element's code.
#[derive(Default)]
pub(super) struct Positions {
    /// The stub that jumps to one of the others.
    pub enter: usize,
    pub start: usize,
    /// Where each pause ends.
    pub resumes: Vec<usize>,
}

/// The memory of an array that is not a local, for one element.
pub enum Binding<'a> {
    Read(&'a [u8]),
    Write(&'a mut [MaybeUninit<u8>]),
    /// A sum, in doubles whatever its own cells.
    Add(&'a [Cell<f64>]),
    Lent(Lent<'a>),
}

/// The memory of a paused element, for the parts of one of its loops. They run side by side, which is sound because the
/// steps of such a loop [may](lanes_compiler::ir::Order::Any), and no Rust reads or writes the memory meanwhile.
pub struct Lender<'a> {
    code: &'a ElementCode,
    memory: *mut u8,
    borrow: PhantomData<&'a mut [u8]>,
}

// SAFETY: through it, Rust only reads the pointers in the element's frame, which nothing writes while it is paused.
unsafe impl Sync for Lender<'_> {}

/// One of its arrays.
pub struct Lent<'a>(Need, *const u8, PhantomData<&'a Lender<'a>>);

impl Lender<'_> {
    /// # Panics
    /// Unless the site is one of the element's, with room for the array.
    pub fn array(&self, site: Option<Site>, array: &Array) -> Binding<'_> {
        let ElementCode { local_bytes, needs, .. } = self.code;
        let (need, pointer) = match site {
            Some(Site::Local(offset)) if offset.saturating_add(array.bytes()) <= *local_bytes => {
                (Need::Write(array.bytes()), self.memory.wrapping_add(offset).cast_const())
            }
            Some(Site::Buffer(number)) if number < needs.len() => {
                // SAFETY: `start` wrote this slot of the frame, which the code never does.
                let address =
                    unsafe { self.memory.add(local_bytes + pointer_slot(number)).cast::<usize>().read_unaligned() };
                (needs[number], std::ptr::with_exposed_provenance(address))
            }
            _ => panic!("the element has no such array"),
        };
        Binding::Lent(Lent(need, pointer, PhantomData))
    }
}

/// Which binding a buffer needs, with its length.
#[derive(Clone, Copy, PartialEq)]
enum Need {
    Read(usize),
    Write(usize),
    Add(usize),
}

/// The program of one element, or of a pack of them.
pub struct ElementCode {
    pages: Pages,
    positions: Positions,
    local_bytes: usize,
    frame_bytes: usize,
    needs: Vec<Need>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Finished,
    Stopped,
    /// It waits for the routine of this site.
    Paused(usize),
}

/// An element that has been given its memory. It holds the borrows of all that its frame points to.
pub struct Running<'a> {
    code: &'a ElementCode,
    /// Raw, since the frame points into it, and a new `&mut` to all of it would make those pointers invalid.
    memory: *mut u8,
    next: Option<usize>,
    borrows: PhantomData<(&'a mut [u8], Binding<'a>, &'a AtomicBool)>,
}

impl ElementCode {
    /// `start` trusts the code to have been compiled for this layout, and to reach no further than `end` in its frame.
    pub(super) fn new(pages: Pages, positions: Positions, end: usize, layout: &Layout, arrays: &[Array]) -> Self {
        let need = |array: &Array| match array.space {
            Space::Output(_) | Space::Updated(_) => Need::Write(array.bytes()),
            Space::Sum(_) => Need::Add(array.len),
            _ => Need::Read(array.bytes()),
        };
        let needs = layout.buffers.iter().map(|id| need(&arrays[id.0])).collect();
        Self { pages, positions, local_bytes: layout.local_bytes, frame_bytes: end.next_multiple_of(ALIGNMENT), needs }
    }

    pub fn instructions(&self) -> &[u8] {
        self.pages.code()
    }

    /// The memory that one element needs.
    pub fn bytes(&self) -> usize {
        self.local_bytes.saturating_add(self.frame_bytes)
    }

    /// # Panics
    /// If the memory is too small, or the bindings are not those of the layout's buffers.
    #[inline]
    pub fn start<'a>(
        &'a self,
        memory: &'a mut [u8],
        stop: &'a AtomicBool,
        mut bindings: impl Iterator<Item = Binding<'a>>,
    ) -> Running<'a> {
        assert!(memory.len() >= self.bytes(), "the workspace is too small");
        let memory = memory.as_mut_ptr();
        let frame = memory.wrapping_add(self.local_bytes);
        // SAFETY: the frame is inside the memory, and the assembler put its scratch behind the last pointer.
        let set = |offset: usize, pointer: *const u8| unsafe {
            frame.add(offset).cast::<usize>().write_unaligned(pointer.expose_provenance())
        };
        set(STOP_FLAG, stop.as_ptr().cast());
        set(OWN_ADDRESS, frame);
        for (buffer, &need) in self.needs.iter().enumerate() {
            let (given, pointer) = match bindings.next().expect("a binding for each buffer") {
                Binding::Read(bytes) => (Need::Read(bytes.len()), bytes.as_ptr()),
                Binding::Write(bytes) => (Need::Write(bytes.len()), bytes.as_mut_ptr().cast_const().cast()),
                Binding::Add(cells) => (Need::Add(cells.len()), cells.as_ptr().cast()),
                Binding::Lent(Lent(need, pointer, _)) => (need, pointer),
            };
            assert!(given == need, "a binding does not fit its buffer");
            set(pointer_slot(buffer), pointer);
        }
        Running { code: self, memory, next: Some(self.positions.start), borrows: PhantomData }
    }
}

impl<'a> Running<'a> {
    /// # Panics
    /// Unless the element is new or paused.
    #[inline]
    pub fn resume(&mut self) -> Exit {
        let ElementCode { pages, positions, local_bytes, .. } = self.code;
        let at = self.next.take().expect("the element has not ended");
        // SAFETY: `enter` is a stub of this signature, and `at` is the start or the end of the pause that the code last
        // left by; the frame is as it was then, since only the locals are ever lent out. The code touches its frame, its
        // locals and its buffers, at indices proved to be inside them whatever the locals hold, and `start` checked their
        // sizes. It reads the stop flag by single bytes, which is a relaxed atomic load.
        let reason = unsafe {
            let enter = std::mem::transmute::<*const u8, ElementFn>(pages.at(positions.enter));
            enter(self.memory.add(*local_bytes), pages.at(at), pages.constants())
        };
        match reason {
            FINISHED => Exit::Finished,
            STOPPED => Exit::Stopped,
            site => {
                self.next = Some(positions.resumes[site as usize]);
                Exit::Paused(site as usize)
            }
        }
    }

    pub fn locals(&mut self) -> &mut [u8] {
        // SAFETY: this is the front of the memory that `start` was lent, and the code does not run while it is borrowed.
        unsafe { std::slice::from_raw_parts_mut(self.memory, self.code.local_bytes) }
    }

    pub fn lend(&mut self) -> Lender<'_> {
        Lender { code: self.code, memory: self.memory, borrow: PhantomData }
    }

    /// Gives the memory back, for another element.
    pub fn into_memory(self) -> &'a mut [u8] {
        // SAFETY: `start` was lent at least this much for `'a`, and nothing else holds it now.
        unsafe { std::slice::from_raw_parts_mut(self.memory, self.code.bytes()) }
    }
}
