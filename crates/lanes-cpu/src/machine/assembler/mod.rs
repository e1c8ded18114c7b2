//! What the writing of bytes has in common on all CPUs.
//!
//! Every [`Address`] passes through [`Assembler::locate`], which records how far into the workspace it can reach, for
//! `executable` to check a call against. A [`Pointer`](super::body::Pointer) is not checked here: `element` answers
//! for those. Nor can anything here tell whether a register holds what the stages before believe.

mod detour;
mod element;
mod kernel;

pub(super) use detour::Patch;

use rustc_hash::FxHashMap;

use super::body::Address;
use super::callout::Exchange;
use super::executable::{Entry, Positions};
use super::pages::Pages;
use super::target::{Callouts, Forward, InstructionSet, Moves};
use super::{Code, Isa};
use crate::plan::Row;
use crate::workspace::ALIGNMENT;

/// From this many rows on, a retirement's branch that may be mispredicted is cheaper than moving the
/// last lane onto itself.
pub(super) const MANY_ROWS: usize = 16;

// The scratch area: an `Exchange`, the registers saved during a callout, then spill slots.
const SAVED: usize = size_of::<Exchange>().next_multiple_of(ALIGNMENT);
const SPILLS: usize = SAVED + 40 * ALIGNMENT;

/// What an offset counts from.
pub(super) enum Base {
    /// The workspace, advanced by a row's bytes for each lane before the loop's current one.
    Lane {
        wide: bool,
    },
    Workspace,
    Constants,
}

pub(super) struct Assembler {
    pub isa: Isa,
    pub code: Code,
    pub length: usize,
    constants: Vec<u8>,
    known_constants: FxHashMap<Address, usize>,
    pub scratch: usize,
    end: usize,
    detours: Vec<(Forward, Patch)>,
    /// For kernels: the one being written, and those before.
    entry: Entry,
    entries: Vec<Entry>,
    /// For an element: where it is entered, where it returns, and where it gives up.
    positions: Positions,
    exit: usize,
    pub stopped: usize,
}

impl Assembler {
    fn new(isa: Isa, scratch: usize, counts_lanes: bool) -> Self {
        let scratch = scratch.next_multiple_of(ALIGNMENT);
        let (code, length, constants, known_constants, detours, entry, entries, positions, exit, stopped) =
            Default::default();
        let end = scratch + SPILLS;
        let mut assembler = Self {
            isa,
            code,
            length,
            constants,
            known_constants,
            scratch,
            end,
            detours,
            entry,
            entries,
            positions,
            exit,
            stopped,
        };
        assembler.trampoline(counts_lanes);
        assembler
    }

    fn load_pages(&mut self) -> Option<Pages> {
        Pages::load(&self.take_code()?, &self.constants)
    }

    pub fn spill_slot(&self, slot: usize) -> usize {
        self.scratch + SPILLS + slot * self.isa.vector_bytes()
    }

    fn reach(&mut self, row: Row) {
        let reach = &mut self.entry.reaches[usize::from(row.wide)];
        *reach = row.offset.max(*reach);
    }

    /// A constant that is the same in all lanes is repeated to fill `splat_bytes`.
    pub fn locate(&mut self, address: Address, splat_bytes: usize) -> (Base, usize) {
        let bytes = self.isa.vector_bytes();
        match address {
            Address::Row(row, vector) => {
                self.reach(row);
                (Base::Lane { wide: row.wide }, row.offset + vector * bytes)
            }
            Address::Fixed(offset) | Address::Scalar { offset, .. } => {
                self.end = self.end.max(offset + bytes);
                (Base::Workspace, offset)
            }
            _ => (Base::Constants, self.constant(address, splat_bytes)),
        }
    }

    fn constant(&mut self, address: Address, splat_bytes: usize) -> usize {
        *self.known_constants.entry(address).or_insert_with(|| {
            let bytes = self.isa.vector_bytes();
            let lane = |bits: u64, wide: bool| bits.to_le_bytes().into_iter().take(if wide { 8 } else { 4 });
            let data: Vec<u8> = match address {
                Address::Constant { bits, wide } => lane(bits, wide).cycle().take(splat_bytes).collect(),
                Address::Counting { first, wide } => {
                    (first..).flat_map(|number| lane(number, wide)).take(bytes).collect()
                }
                Address::Prefix(set) => (0..bytes).map(|at| if at < set { u8::MAX } else { 0 }).collect(),
                Address::Permutation(bits) => (0..16).flat_map(|word| lane(bits >> (4 * word) & 15, false)).collect(),
                Address::Rotation { bytes: by, wide } => {
                    let size = if wide { 8 } else { 4 };
                    (0..bytes).map(|at| (at % 16 / size * size + (at + size - by) % size) as u8).collect()
                }
                _ => unreachable!("it is in the workspace"),
            };
            self.constants.resize(self.constants.len().next_multiple_of(data.len()), 0);
            self.constants.extend(&data);
            self.constants.len() - data.len()
        })
    }
}
