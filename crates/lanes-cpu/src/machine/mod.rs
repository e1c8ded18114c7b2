//! Compiles kernels to x86-64: one loop over the lanes, with values in vector registers.
//!
//! A kernel handles a *group* of lanes at a time, as many as a register holds at 4 bytes each. A 64-bit value takes
//! two registers for a group. `select` picks instructions over unlimited registers, `allocate` fits them into the
//! real ones, and `assembler` wraps the loop around them.

mod allocate;
mod assembler;
mod callout;
mod encodings;
mod executable;
mod expand;
mod select;

pub use executable::Executable;

use smallvec::SmallVec;

use self::assembler::Assembler;
use self::callout::Callout;
use self::encodings::Encoding;
use crate::Level;
use crate::plan::{Kernel, Row};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Isa {
    Avx2,
    Avx512,
}

impl Isa {
    fn vector_bytes(self) -> usize {
        if self == Self::Avx512 { 64 } else { 32 }
    }

    fn group_lanes(self) -> usize {
        self.vector_bytes() / 4
    }

    /// The numbers of the registers in a bank. `k0` cannot steer a blend.
    fn registers(self, bank: Bank) -> std::ops::Range<usize> {
        match (bank, self) {
            (Bank::Vector, Self::Avx2) => 0..16,
            (Bank::Vector, Self::Avx512) => 0..32,
            (Bank::Mask, Self::Avx2) => 0..0,
            (Bank::Mask, Self::Avx512) => 1..8,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Bank {
    Vector,
    /// AVX-512 only. AVX2 keeps a mask in a vector, each lane all set or all clear.
    Mask,
}

/// A virtual register, written once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Reg(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Address {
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
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    /// The last source may be in memory.
    Plain(Encoding),
    /// `(mask, if false, if true)`.
    Blend { wide: bool },
    /// `±(a * b) ± c`, written over one of its sources.
    Fma { wide: bool, negate_product: bool, negate_addend: bool },
    /// `stale` is the register, if any, that would be reloaded from the address.
    Store { to: Address, stale: Option<Reg> },
    /// Writes a mask, whole or in halves, as the bits of the given group.
    Bits { group: usize },
    /// `(mask…, usual…, operands…)`: the results are `usual`, but for the lanes of the mask, which Rust computes.
    Patch { callout: Callout, mask_parts: usize },
}

#[derive(Clone, Debug)]
struct Instruction {
    kind: Kind,
    results: SmallVec<[Reg; 2]>,
    sources: SmallVec<[Reg; 4]>,
}

/// The body of a loop.
#[derive(Default)]
struct Body {
    instructions: Vec<Instruction>,
    /// Each register's bank, and where it is loaded from if no instruction writes it.
    registers: Vec<(Bank, Option<Address>)>,
}

/// A loop of more instructions than this gains nothing from handling further groups at once.
const MAX_INTERLEAVED: usize = 2400;

impl Executable {
    /// `None` if the level has no encoder or the system refuses executable memory. The workspace is free from
    /// `scratch` on.
    pub fn compile(kernels: &[Kernel], level: Level, scratch: usize) -> Option<Self> {
        let isa = match level.simd() {
            simd if simd.as_avx512().is_some() => Isa::Avx512,
            simd if simd.as_avx2().is_some() => Isa::Avx2,
            _ => return None,
        };
        let mut assembler = Assembler::new(isa, scratch)?;
        for kernel in kernels {
            let single = select::select(kernel, isa, 1);
            let groups = groups_to_interleave(&single, isa);
            assembler.begin_kernel();
            if groups > 1 {
                assembler.sweep(groups, |assembler| allocate::emit(&select::select(kernel, isa, groups), assembler));
            }
            assembler.sweep(1, |assembler| allocate::emit(&single, assembler));
            assembler.end_kernel();
        }
        assembler.finish()
    }
}

/// Most kernels are chains in which each instruction waits for the last. Independent groups fill those waits, as far
/// as there are registers for them.
fn groups_to_interleave(body: &Body, isa: Isa) -> usize {
    let [vectors, masks] = allocate::peak_pressure(body);
    let fits = |groups: usize| {
        groups * body.instructions.len() <= MAX_INTERLEAVED
            && groups * vectors <= isa.registers(Bank::Vector).len() * 5 / 4
            && groups * masks <= isa.registers(Bank::Mask).len() + 1
    };
    [4, 2].into_iter().find(|&groups| fits(groups)).unwrap_or(1)
}
