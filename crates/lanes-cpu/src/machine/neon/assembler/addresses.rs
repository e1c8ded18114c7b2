//! An instruction adds to its base either an index or a small offset, and most places have both and lie further off.
//! So a *window*, a register that points near a place, is made for the first access and kept for its neighbours.

use super::kernel::LANE;
use super::{CONSTANTS, EXACT, SCRATCH, WORKSPACE};
use crate::machine::assembler::{Assembler, Base};
use crate::machine::body::Address;

const FIRST_WINDOW: u8 = 6;
const WINDOWS: usize = 9;

/// `base + (index << shift) + offset`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub base: u8,
    pub index: Option<(u8, u32)>,
    pub offset: i64,
}

#[derive(Default)]
pub(super) struct Windows {
    places: [Option<Place>; WINDOWS],
    /// How many have been made. They take the registers in turn.
    made: usize,
}

impl Windows {
    /// Drops those that were made from a register that has changed.
    pub fn forget(&mut self, register: u8) {
        for window in &mut self.places {
            window.take_if(|place| place.base == register || place.index.is_some_and(|(index, _)| index == register));
        }
    }

    /// The registers that differ from a place by a constant, each with how far the place lies past it.
    fn around(&self, place: Place) -> impl Iterator<Item = (u8, i64)> {
        let windows = (FIRST_WINDOW..).zip(self.places).filter_map(move |(register, window)| {
            let window = window.filter(|window| (window.base, window.index) == (place.base, place.index))?;
            Some((register, place.offset - window.offset))
        });
        place.index.is_none().then_some((place.base, place.offset)).into_iter().chain(windows)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Direction {
    Load,
    Store,
}

/// The first bytes of a register. A load clears the rest.
#[derive(Clone, Copy)]
pub(super) enum Operand {
    General { number: u8, bytes: usize },
    Vector { number: u8, bytes: usize },
}

/// An offset is a count of up to 4,095 operands, or a few bytes either way.
fn is_scaled(offset: i64, bytes: i64) -> bool {
    offset % bytes == 0 && (0..4096 * bytes).contains(&offset)
}

fn fits(offset: i64, bytes: i64) -> bool {
    is_scaled(offset, bytes) || (-256..256).contains(&offset)
}

impl Assembler {
    pub(super) fn place(&mut self, address: Address) -> Place {
        let (base, index, offset) = match self.locate(address, 16) {
            (Base::Lane { wide }, offset) => (WORKSPACE, Some((LANE, 2 + u32::from(wide))), offset),
            (Base::Workspace, offset) if offset >= self.scratch => (SCRATCH, None, offset - self.scratch),
            (Base::Workspace, offset) => (WORKSPACE, None, offset),
            (Base::Constants, offset) => (CONSTANTS, None, offset),
        };
        Place { base, index, offset: offset as i64 }
    }

    /// A register and an offset that an access of so many bytes can take.
    fn near(&mut self, place: Place, bytes: i64) -> (u8, i64) {
        if let Some(known) = self.code.windows.around(place).find(|&(_, offset)| fits(offset, bytes)) {
            return known;
        }
        let offset = Some(place.offset.rem_euclid(4096 * bytes)).filter(|&offset| fits(offset, bytes)).unwrap_or(0);
        let (start, slot) = (Place { offset: place.offset - offset, ..place }, self.code.windows.made % WINDOWS);
        let (window, known) = (FIRST_WINDOW + slot as u8, self.code.windows.around(start).next());
        if let (None, Some((index, shift))) = (known, place.index) {
            emit!(self, add X(window), X(place.base), X(index), lsl shift);
        }
        let (from, distance) = known.unwrap_or((window, start.offset));
        self.add(window, from, distance);
        self.code.windows.places[slot] = Some(start);
        self.code.windows.made += 1;
        (window, offset)
    }

    /// A register that holds the very address, until the next call of this.
    pub(super) fn exactly(&mut self, place: Place) -> u8 {
        let (register, offset) = self.near(place, 1);
        if offset == 0 {
            return register;
        }
        self.add(EXACT, register, offset);
        EXACT
    }

    pub(super) fn load_everywhere(&mut self, to: u8, place: Place, wide: bool) {
        let address = self.exactly(place);
        match wide {
            true => emit!(self, ld1r {V(to).d2 * 1}, [XSP(address)]),
            false => emit!(self, ld1r {V(to).s4 * 1}, [XSP(address)]),
        }
    }

    pub(super) fn access(&mut self, direction: Direction, operand: Operand, place: Place) {
        let (Operand::General { number, bytes } | Operand::Vector { number, bytes }) = operand;
        let bytes = bytes as i64;
        let (base, offset) = self.near(place, bytes);
        macro_rules! through {
            ($family:ident) => {
                through!($family, ldr ldur str stur)
            };
            ($family:ident, $load:ident $load_unscaled:ident $store:ident $store_unscaled:ident) => {
                match (direction, is_scaled(offset, bytes)) {
                    (Direction::Load, true) => emit!(self, $load $family(number), [XSP(base), offset as u32]),
                    (Direction::Load, false) => emit!(self, $load_unscaled $family(number), [XSP(base), offset as i32]),
                    (Direction::Store, true) => emit!(self, $store $family(number), [XSP(base), offset as u32]),
                    (Direction::Store, false) => emit!(self, $store_unscaled $family(number), [XSP(base), offset as i32]),
                }
            };
        }
        match (operand, bytes) {
            (Operand::General { .. }, 1) => through!(W, ldrb ldurb strb sturb),
            (Operand::General { .. }, 2) => through!(W, ldrh ldurh strh sturh),
            (Operand::General { .. }, 4) => through!(W),
            (Operand::General { .. }, _) => through!(X),
            (_, 1) => through!(B),
            (_, 2) => through!(H),
            (_, 4) => through!(S),
            (_, 8) => through!(D),
            _ => through!(Q),
        }
    }
}
