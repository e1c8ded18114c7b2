//! Machine instructions over virtual registers.

use lanes_compiler::ir::{Cell, Op};
use smallvec::SmallVec;

use super::Encoding;
use super::callout::Callout;
use crate::plan::Row;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Bank {
    Vector,
    /// AVX-512 only. The others keep a mask in a vector, each lane all set or all clear.
    Mask,
    /// Counters, addresses, and the integers that those or a jump follow from.
    General,
}

pub(super) const BANKS: [Bank; 3] = [Bank::Vector, Bank::Mask, Bank::General];

/// A virtual register, written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Reg(pub usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Class {
    pub bank: Bank,
    /// Whether only the first lane counts. On AVX2 and NEON all 128 bits repeat it, so that one mask suits both widths.
    pub is_scalar: bool,
}

impl Class {
    pub const GENERAL: Self = Self { bank: Bank::General, is_scalar: true };
}

/// Memory that needs no register to reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    /// The given vector of a row, counted from the loop's current lane.
    Row(Row, usize),
    /// An offset in the workspace.
    Fixed(usize),
    /// An offset in the workspace, whose value goes to every lane.
    Scalar {
        offset: usize,
        wide: bool,
    },
    Constant {
        bits: u64,
        wide: bool,
    },
    /// A constant vector of consecutive integers.
    Counting {
        first: u64,
        wide: bool,
    },
    /// A constant vector in which so many bytes are all set, and the rest clear.
    Prefix(usize),
    /// A constant vector of 16 words, each from 4 of these bits.
    Permutation(u64),
    /// The constant vector with which a shuffle of bytes rotates each lane left by so many.
    #[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
    Rotation {
        bytes: usize,
        wide: bool,
    },
}

impl Address {
    pub fn is_writable(self) -> bool {
        matches!(self, Self::Row(..) | Self::Fixed(_))
    }
}

/// `base + index * scale + displacement`. The registers that it has are the instruction's first sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pointer {
    /// If not, the base is the workspace.
    pub has_base: bool,
    pub scale: Option<u8>,
    pub displacement: i32,
}

/// What is done at a [`Pointer`]. The sources that follow the pointer's are given in brackets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Transfer {
    /// `(mask?)`: one cell to a scalar or a general register, or consecutive cells to a vector.
    Load,
    /// One cell to every lane.
    Broadcast,
    /// `(value, mask?)`. On AVX2 and NEON, a vector's narrow cells have been packed into its first bytes.
    Store,
    /// As a load under a mask, for so many cells.
    LoadFirst(usize),
    /// As such a store. Its result is for it to work in.
    StoreFirst(usize),
    /// So many cells, so many bytes apart, to the first lanes of one register. The second result is for it to work in.
    LoadSpaced { cells: usize, apart: i32 },
    /// `(value)`, likewise. Its narrow cells are not packed, and its one result is for it to work in.
    StoreSpaced { cells: usize, apart: i32 },
    /// `(indices, mask)`. The second result is the mask that the instruction wears out. It loads at least 4 bytes.
    Gather,
    /// `(indices)`: the same for the first so many lanes, by a load for each. The second result is for it to work in.
    LoadEach(usize),
    /// `(indices…, values…)`, for the first so many lanes of a group, each with an instruction of its own.
    ByLane { action: LaneAction, lanes: usize, index_parts: usize },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum LaneAction {
    Load,
    Store,
    /// It has a result to work in.
    Add,
}

/// An operation on two general registers, or on one and a constant. The count of a shift is a constant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Integer {
    pub op: Op,
    pub wide: bool,
    pub constant: Option<i32>,
}

/// An instruction that reads or writes general registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum General {
    Apply(Integer),
    /// To 0 or 1.
    Compare(Integer),
    /// `(compared…, if true, if false)`.
    Select(Integer),
    /// The low 32 bits, to all 64.
    Extend {
        signed: bool,
    },
    FromScalar {
        wide: bool,
    },
    /// From a scalar `Bool`.
    FromTruth,
    ToScalar,
}

/// What decides a jump. The registers that it looks at are the instruction's first sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Test {
    /// A scalar `Bool`, or whether a mask has any lane.
    Truth,
    Compare(Integer),
    /// An `I32` in a general register picks among so many arms.
    Index(usize),
}

impl Test {
    pub fn registers(self) -> usize {
        if matches!(self, Self::Compare(Integer { constant: None, .. })) { 2 } else { 1 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Control {
    /// The sources are the loop's parameters, each just made by a [`Kind::Copy`].
    Loop {
        polls: bool,
    },
    /// `(tested…, yields…)`, and the loop's results.
    Again(Test),
    Switch(Test),
    /// The sources are what an arm yields. The last arm's has the switch's results.
    EndArm,
    /// Returns this number to Rust, which may resume the code here.
    Pause(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    Plain(Encoding),
    /// `(mask, if false, if true)`.
    Blend {
        wide: bool,
    },
    /// `±(a * b) ± c`, written over one of its sources.
    Fma {
        wide: bool,
        negate_product: bool,
        negate_addend: bool,
    },
    /// To a register of the same bank. From a vector, a scalar takes the first 128 bits.
    Copy,
    /// `stale` is the register, if any, that would be reloaded from the address.
    Store {
        to: Address,
        stale: Option<Reg>,
    },
    /// Writes a mask, whole or in halves, as the bits of the given group.
    Bits {
        group: usize,
    },
    /// `(mask…, usual…, operands…)`: the results are `usual`, but for those of the first `lanes` lanes that the mask
    /// has, which Rust computes.
    Patch {
        callout: Callout,
        mask_parts: usize,
        lanes: usize,
    },
    Transfer(Transfer, Cell, Pointer),
    General(General),
    Control(Control),
}

#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub kind: Kind,
    pub results: SmallVec<[Reg; 2]>,
    pub sources: SmallVec<[Reg; 4]>,
}

impl Instruction {
    fn has_effect(&self) -> bool {
        match self.kind {
            Kind::Transfer(Transfer::ByLane { action: LaneAction::Add, .. }, ..) => true,
            Kind::Transfer(Transfer::StoreFirst(_) | Transfer::StoreSpaced { .. }, ..) => true,
            Kind::Control(_) => true,
            _ => self.results.is_empty(),
        }
    }
}

#[derive(Default)]
pub(super) struct Body {
    pub instructions: Vec<Instruction>,
    /// Each register's class, and where it is loaded from if no instruction writes it.
    pub registers: Vec<(Class, Option<Address>)>,
}

impl Body {
    /// Drops negations that were folded away, indices that became addresses, and the idle half of a short group.
    pub fn without_unused(mut self) -> Self {
        let mut used = vec![false; self.registers.len()];
        self.instructions.reverse();
        self.instructions.retain(|instruction| {
            let keep = instruction.has_effect() || instruction.results.iter().any(|result| used[result.0]);
            instruction.sources.iter().for_each(|source| used[source.0] |= keep);
            keep
        });
        self.instructions.reverse();
        self
    }
}
