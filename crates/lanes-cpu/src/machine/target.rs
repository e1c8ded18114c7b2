//! What an instruction set supplies to each stage. The build has the one that its CPU needs.

use lanes_compiler::ir::{Cell, Op, Type};

use super::body::{Address, Bank, General, Integer, Pointer, Reg, Test, Transfer};
use super::registers::{Group, Physical};
use super::{Encoding, Isa};
use crate::Level;
use crate::plan::Retirement;

/// A jump to a place that is not written yet, by where the jump ends.
pub(super) struct Forward(pub usize);

/// Instructions that no operation of the lane program stands for.
#[derive(Clone, Copy)]
pub(super) enum Helper {
    /// From a scalar to every lane.
    Broadcast {
        wide: bool,
    },
    MaskLogic(Op),
    /// `!a & b`.
    MaskAndNot,
    /// Only for gathers.
    UpperHalf,
    // The rest are only for mask registers.
    /// The words of the second operand that the first names.
    Permute,
    MaskUpperHalf,
    /// The second operand's lower half, then the first's.
    MaskJoinHalves,
    MaskFromLanes,
    LanesFromMask,
}

/// What it has, and which operations are one instruction.
pub(super) trait InstructionSet: Copy {
    /// Whether a fused multiply-add can subtract its addend.
    const NEGATES_ADDEND: bool;
    const HAS_GATHERS: bool;
    /// If not, a load is told how many cells it moves.
    const MASKS_LOADS: bool;

    fn of(level: Level) -> Option<Self>;
    fn vector_bytes(self) -> usize;
    /// Whether evenly spaced cells are moved one by one, and not as those of any other indices.
    fn has_spaced_transfers(self) -> bool;
    /// Whether a gather instruction beats a load for each lane. Both give the same bits.
    fn has_fast_gathers(self) -> bool {
        false
    }
    /// The numbers of the registers in a bank.
    fn registers(self, bank: Bank) -> std::ops::Range<usize>;
    fn direct(self, op: Op, ty: Type) -> Option<Encoding>;
    /// A shift or rotation by a count below the width.
    fn shift(self, op: Op, ty: Type, count: u8) -> Option<Encoding>;
    fn helper(self, helper: Helper) -> Option<Encoding>;
}

impl Isa {
    pub(super) fn group_lanes(self) -> usize {
        self.vector_bytes() / 4
    }

    /// Without them, a mask is a vector, narrow cells are packed for a store, and a scalar repeats in 128 bits.
    pub(super) fn has_mask_registers(self) -> bool {
        !self.registers(Bank::Mask).is_empty()
    }

    pub(super) fn bank(self, ty: Type) -> Bank {
        if ty == Type::Bool && self.has_mask_registers() { Bank::Mask } else { Bank::Vector }
    }
}

/// For the selector: what takes several instructions.
pub(super) trait Sequences {
    /// `None` if Rust has to compute it. An operation on one operand is given it twice.
    fn sequence(&mut self, op: Op, a: &Group, b: &Group) -> Option<Group>;
    fn convert(&mut self, op: Op, a: &Group, to: Type) -> Group;
    /// Lanes that fit 1 or 2 bytes, side by side at the start of a register.
    fn packed(&mut self, a: &Group, bytes: usize) -> Reg;
    /// Exchanges neighbouring blocks of so many bytes.
    fn swapped(&mut self, part: Reg, ty: Type, bytes: usize) -> Reg;
}

/// For the allocator: which operands of arithmetic may stay in memory, and which one the result overwrites.
pub(super) trait Operands {
    fn plain(&mut self, encoding: Encoding, result: Reg, sources: &[Reg]);
    fn blend(&mut self, wide: bool, result: Reg, sources: &[Reg]);
    /// `negates` is for the product and for the addend.
    fn fma(&mut self, wide: bool, negates: [bool; 2], result: Reg, sources: &[Reg]);
}

/// For the assembler, as are the traits below. No move disturbs the outcome of [`Elements::test`].
pub(super) trait Moves {
    fn load(&mut self, to: Physical, from: Address);
    fn store(&mut self, to: Address, from: Physical);
    fn copy(&mut self, to: Physical, from: Physical);
    fn skip(&mut self) -> Forward;
    fn land(&mut self, jump: Forward);
    fn jump_back(&mut self, to: usize);
    /// `None` if a jump cannot reach.
    fn take_code(&mut self) -> Option<Vec<u8>>;
}

pub(super) trait Kernels {
    fn enter_kernel(&mut self);
    /// A loop that runs while its last group has a real lane.
    fn sweep(&mut self, groups: usize, body: impl FnOnce(&mut Self));
    /// Called for each group of a sweep in turn.
    fn store_mask_bits(&mut self, mask: &[Physical], group: usize);
    fn leave_kernel(&mut self);
}

pub(super) trait Retirements {
    fn retire(&mut self, retirement: &Retirement);
}

pub(super) trait Elements {
    /// Jumps to the code's second argument.
    fn enter_element(&mut self);
    fn set_reason(&mut self, reason: u32);
    fn leave_element(&mut self);
    /// Returns where the loop starts.
    fn begin_loop(&mut self, polls: bool) -> usize;
    fn test(&mut self, test: Test, tested: &[Physical]);
    /// Jumps back if the last test held.
    fn repeat(&mut self, test: Test, top: usize);
    fn skip_if_true(&mut self, test: Test) -> Forward;
    /// Jumps if the index last tested is at least this.
    fn skip_from(&mut self, index: usize) -> Forward;
}

pub(super) trait Integers {
    fn general(&mut self, op: General, result: Physical, sources: &[Physical]);
    /// Sets the flags.
    fn compare(&mut self, comparison: Integer, sources: &[Physical]);
}

pub(super) trait Transfers {
    fn transfer(
        &mut self,
        transfer: Transfer,
        cell: Cell,
        pointer: Pointer,
        results: &[Physical],
        sources: &[Physical],
    );
}

pub(super) trait Callouts {
    /// At offset 0: calls [`compute`](super::callout::compute), and keeps every register that can hold a value.
    fn trampoline(&mut self, counts_lanes: bool);
    /// Jumps if the mask has any of its first so many lanes.
    fn skip_if_any(&mut self, mask: &[Physical], lanes: usize) -> Forward;
    /// Writes those lanes' bits to `bits`, and calls the trampoline with a packed callout.
    fn call_out(&mut self, mask: &[Physical], lanes: usize, bits: Address, callout: u32);
}
