//! Cells that lie a few apart or in reverse, as the parts of complex numbers and the channels of pixels do. AVX-512 moves
//! the vectors that hold them, under a mask, and permutes those. That is several times as fast as a gather.

use std::collections::BTreeMap;

use lanes_compiler::ir::{Cell, Type};

use super::Writer;
use super::address::Spot;
use crate::machine::body::{Address, Kind, Reg, Transfer};
use crate::machine::registers::Group;
use crate::machine::target::Helper;

/// The 32-bit words of a vector.
const WORDS: i32 = 16;

/// For each vector of memory, by its offset in bytes: pairs of a word in the register and one in that vector.
type Pairing = BTreeMap<i32, Vec<[i32; 2]>>;

/// For so many cells that come after `skipped` others, each `apart` bytes after the one before.
fn pairing(cell: Cell, apart: i32, (skipped, cells): (i32, usize)) -> Pairing {
    let size = cell.bytes() as i32 / 4;
    let in_memory = |word: i32| (skipped + word / size) * apart / 4 + word % size;
    let words = 0..cells as i32 * size;
    let (lowest, mut pairs) = (words.clone().map(in_memory).min().unwrap_or(0), Pairing::new());
    for word in words {
        let distance = in_memory(word) - lowest;
        pairs.entry(4 * (lowest + distance / WORDS * WORDS)).or_default().push([word, distance % WORDS]);
    }
    pairs
}

impl Writer<'_> {
    pub(super) fn load_permuted(&mut self, spot: &Spot, apart: i32, group: usize) -> Group {
        let mut loaded = Group { constant: None, ..self.selector.constant(spot.cell.ty(), 0) };
        for (part, cells) in loaded.parts.iter_mut().zip(self.spaced_parts(spot.cell, group)) {
            for (number, (offset, pairs)) in pairing(spot.cell, apart, cells).into_iter().enumerate() {
                let (vector, wanted) = (self.result(false), self.mask_of(&pairs, 1));
                self.transfer(Transfer::Load, &Spot { cell: Cell::I32, ..spot.clone() }, offset, &[vector], &[wanted]);
                let (moved, filled) = (self.permuted(vector, &pairs, 0), self.mask_of(&pairs, 0));
                let (blend, class) = (Kind::Blend { wide: false }, self.selector.class(Type::I32));
                *part =
                    if number == 0 { moved } else { self.selector.code.emit(blend, class, &[filled, *part, moved]) };
            }
        }
        loaded
    }

    pub(super) fn store_permuted(&mut self, spot: &Spot, apart: i32, group: usize, value: &Group) {
        for (&part, cells) in value.parts.iter().zip(self.spaced_parts(spot.cell, group)) {
            for (offset, pairs) in pairing(spot.cell, apart, cells) {
                let sources = [self.permuted(part, &pairs, 1), self.mask_of(&pairs, 1)];
                self.transfer(Transfer::Store, &Spot { cell: Cell::I32, ..spot.clone() }, offset, &[], &sources);
            }
        }
    }

    /// The words on one side of the pairs.
    fn mask_of(&mut self, pairs: &[[i32; 2]], side: usize) -> Reg {
        let bits = pairs.iter().map(|pair| 1 << pair[side]).sum();
        self.selector.code.load(self.selector.class(Type::Bool), Address::Constant { bits, wide: false })
    }

    /// Moves each word to its partner on this side.
    fn permuted(&mut self, vector: Reg, pairs: &[[i32; 2]], side: usize) -> Reg {
        let sources = pairs.iter().map(|pair| (pair[1 - side] as u64) << (4 * pair[side])).sum();
        let order = self.selector.load(Address::Permutation(sources));
        self.selector.helper(Helper::Permute, Type::I32, &[order, vector])
    }
}
