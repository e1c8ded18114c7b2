//! Writes the bytes: the loop around a body, its addresses, and the detours to Rust.
//!
//! Every memory operand passes through [`Assembler::memory`], which records how far it can reach. That is what lets
//! [`Executable`] check a call against the workspace, whatever the stages before have done.

use std::mem::offset_of;

use iced_x86::Register::{self, AL, AX, EAX, EDX, R8, R9, R10D, RAX, RCX, RDI, RDX, RSI};
use iced_x86::{Code, Encoder, IcedError, Instruction, MemoryOperand, OpKind};
use rustc_hash::FxHashMap;

use super::callout::{self, Callout, Exchange};
use super::encodings::{self, Basic};
use super::executable::{Entry, Executable};
use super::{Address, Bank, Isa};
use crate::plan::MASK;
use crate::workspace::ALIGNMENT;

// A kernel's four arguments, then the workspace advanced by 4 bytes, 8 bytes and 1 bit for each lane before the current.
const WORKSPACE: Register = RDI;
const LANES_LEFT: Register = RSI;
const CONSTANTS: Register = RDX;
const FIRST_LANE: Register = RCX;
const NARROW: Register = RCX;
const WIDE: Register = R8;
const BITS: Register = R9;

// The scratch area: an `Exchange`, the registers saved during a callout, then spill slots.
const SAVED: usize = size_of::<Exchange>().next_multiple_of(ALIGNMENT);
const SPILLS: usize = SAVED + 40 * ALIGNMENT;

#[derive(Clone, Copy, Debug)]
pub(super) struct Physical {
    pub bank: Bank,
    pub number: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Operand {
    Register(Physical),
    Half(Physical),
    Memory(Address),
}

/// A jump to a place that is not written yet, by where the jump ends.
struct Forward(usize);

/// The rarely run code of a patch, which goes after its kernel.
struct Detour {
    from: Forward,
    callout: Callout,
    mask: Vec<Physical>,
    results: Vec<Physical>,
    operands: Vec<Physical>,
}

pub(super) struct Assembler {
    pub isa: Isa,
    encoder: Encoder,
    length: usize,
    /// Where a jump ends, and where it should land.
    fixups: Vec<(usize, usize)>,
    constants: Vec<u8>,
    known_constants: FxHashMap<(u64, bool), usize>,
    scratch: usize,
    end: usize,
    detours: Vec<Detour>,
    entry: Entry,
    entries: Vec<Entry>,
}

impl Assembler {
    /// `None` if the workspace is too large for 32-bit displacements.
    pub fn new(isa: Isa, scratch: usize) -> Option<Self> {
        let scratch = scratch.next_multiple_of(ALIGNMENT);
        let (fixups, constants, known_constants, detours, entry, entries) = Default::default();
        let (encoder, end) = (Encoder::new(64), scratch + SPILLS);
        let mut assembler =
            Self { isa, encoder, length: 0, fixups, constants, known_constants, scratch, end, detours, entry, entries };
        (scratch < 1 << 30).then(|| {
            assembler.trampoline();
            assembler
        })
    }

    pub fn finish(mut self) -> Option<Executable> {
        let mut code = self.encoder.take_buffer();
        for &(end, target) in &self.fixups {
            code[end - 4..end].copy_from_slice(&((target - end) as i32).to_le_bytes());
        }
        Executable::load(&code, &self.constants, self.entries, self.end)
    }

    pub fn begin_kernel(&mut self) {
        while !self.length.is_multiple_of(16) {
            self.emit(Ok(Instruction::with(Code::Int3)));
        }
        self.entry = Entry { start: self.length, reaches: [0; 2] };
        self.emit(Instruction::with2(Code::Mov_r64_rm64, BITS, FIRST_LANE));
        self.emit(Instruction::with2(Code::Shr_rm64_imm8, BITS, 3));
        for (pointer, index, scale) in [(BITS, BITS, 1), (WIDE, FIRST_LANE, 8), (NARROW, FIRST_LANE, 4)] {
            let address = MemoryOperand::with_base_index_scale(WORKSPACE, index, scale);
            self.emit(Instruction::with2(Code::Lea_r64_m, pointer, address));
        }
    }

    /// A loop that runs while its last group has a real lane.
    pub fn sweep(&mut self, groups: usize, body: impl FnOnce(&mut Self)) {
        let lanes = (groups * self.isa.group_lanes()) as i32;
        let too_few = lanes - self.isa.group_lanes() as i32;
        self.emit(Instruction::with2(Code::Cmp_rm64_imm32, LANES_LEFT, too_few));
        let (skip, top) = (self.jump(Code::Jle_rel32_64), self.length);
        body(self);
        for (register, step) in [(NARROW, 4 * lanes), (WIDE, 8 * lanes), (BITS, lanes / 8), (LANES_LEFT, -lanes)] {
            self.emit(Instruction::with2(Code::Add_rm64_imm32, register, step));
        }
        self.emit(Instruction::with2(Code::Cmp_rm64_imm32, LANES_LEFT, too_few));
        self.emit(Instruction::with_branch(Code::Jg_rel32_64, top as u64));
        self.land(skip);
    }

    pub fn end_kernel(&mut self) {
        self.emit(Ok(Instruction::with(Code::VEX_Vzeroupper)));
        self.emit(Ok(Instruction::with(Code::Retnq)));
        std::mem::take(&mut self.detours).into_iter().for_each(|detour| self.detour(detour));
        self.entries.push(self.entry);
    }

    pub fn spill_slot(&self, slot: usize) -> usize {
        self.scratch + SPILLS + slot * self.isa.vector_bytes()
    }

    pub fn vector(&mut self, code: Code, operands: &[Operand], immediate: Option<u8>) {
        let mut instruction = self.build(code, operands);
        if let Some(immediate) = immediate {
            instruction.set_op_kind(operands.len() as u32, OpKind::Immediate8);
            instruction.set_immediate8(immediate);
        }
        self.emit(Ok(instruction));
    }

    pub fn blend(&mut self, wide: bool, result: Physical, mask: Physical, off: Physical, on: Operand) {
        let operands = [Operand::Register(result), Operand::Register(off), on, Operand::Register(mask)];
        let code = encodings::basic(self.isa, Basic::Blend { wide });
        if self.isa == Isa::Avx2 {
            return self.vector(code, &operands, None);
        }
        let mut instruction = self.build(code, &operands[..3]);
        instruction.set_op_mask(self.register(mask));
        self.emit(Ok(instruction));
    }

    pub fn load(&mut self, to: Physical, from: Address) {
        let basic = match (from, to.bank) {
            (_, Bank::Mask) => Basic::LoadMask,
            (Address::Scalar { wide, .. } | Address::Constant { wide, .. }, _) => Basic::Broadcast { wide },
            _ => Basic::Load,
        };
        let memory = self.memory(from);
        self.emit(Instruction::with2(encodings::basic(self.isa, basic), self.register(to), memory));
    }

    pub fn store(&mut self, to: Address, from: Physical) {
        assert!(!matches!(to, Address::Constant { .. }), "constants are read-only");
        let code = encodings::basic(self.isa, if from.bank == Bank::Mask { Basic::StoreMask } else { Basic::Store });
        self.vector(code, &[Operand::Memory(to), Operand::Register(from)], None);
    }

    pub fn copy(&mut self, to: Physical, from: Physical) {
        self.vector(encodings::basic(self.isa, Basic::Load), &[to, from].map(Operand::Register), None);
    }

    pub fn store_mask_bits(&mut self, mask: &[Physical], group: usize) {
        const { assert!(MASK == 0, "the mask must reach no further than a row at offset 0 would") };
        let at = MASK + group * self.isa.group_lanes() / 8;
        let byte = |offset: usize| MemoryOperand::with_base_displ(BITS, (at + offset) as i64);
        match (self.isa, mask) {
            (Isa::Avx512, &[whole]) => {
                self.emit(Instruction::with2(Code::VEX_Kmovw_m16_kr, byte(0), self.register(whole)))
            }
            (Isa::Avx512, halves) => {
                for (offset, &half) in halves.iter().enumerate() {
                    self.emit(Instruction::with2(Code::VEX_Kmovb_m8_kr, byte(offset), self.register(half)));
                }
            }
            (Isa::Avx2, _) => {
                self.mask_to_eax(mask);
                self.emit(Instruction::with2(Code::Mov_rm8_r8, byte(0), AL));
            }
        }
    }

    pub fn patch(&mut self, callout: Callout, mask: &[Physical], results: &[Physical], operands: &[Physical]) {
        let test = encodings::basic(self.isa, Basic::TestMask { half: mask.len() == 2 });
        match (self.isa, mask) {
            (Isa::Avx2, [_, _]) => self.mask_to_eax(mask),
            _ => self.vector(test, &[mask[0], mask[mask.len() - 1]].map(Operand::Register), None),
        }
        let from = self.jump(Code::Jne_rel32_64);
        self.detours.push(Detour {
            from,
            callout,
            mask: mask.into(),
            results: results.into(),
            operands: operands.into(),
        });
    }

    /// For a mask in halves, this also sets the zero flag if no lane is set.
    fn mask_to_eax(&mut self, mask: &[Physical]) {
        let code = encodings::basic(self.isa, Basic::MaskBits { half: mask.len() == 2 });
        self.emit(Instruction::with2(code, EAX, self.register(mask[0])));
        if let &[_, upper] = mask {
            self.emit(Instruction::with2(code, R10D, self.register(upper)));
            self.emit(Instruction::with2(Code::Shl_rm32_imm8, R10D, self.isa.group_lanes() as u32 / 2));
            self.emit(Instruction::with2(Code::Or_r32_rm32, EAX, R10D));
        }
    }

    fn detour(&mut self, Detour { from, callout, mask, results, operands }: Detour) {
        let (back, bytes, exchange) = (from.0, self.isa.vector_bytes(), self.scratch);
        let result = |part: usize| Address::Fixed(exchange + offset_of!(Exchange, result) + part * bytes);
        self.land(from);
        results.iter().enumerate().for_each(|(part, &from)| self.store(result(part), from));
        for (number, parts) in operands.chunks(callout.from.bits() as usize / 32).enumerate() {
            let start = exchange + offset_of!(Exchange, operands) + number * size_of::<callout::Lanes>();
            parts.iter().enumerate().for_each(|(part, &from)| self.store(Address::Fixed(start + part * bytes), from));
        }
        self.mask_to_eax(&mask);
        let memory = self.memory(Address::Fixed(exchange + offset_of!(Exchange, mask)));
        self.emit(Instruction::with2(Code::Mov_rm16_r16, memory, AX));
        self.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, callout.pack()));
        self.emit(Instruction::with_branch(Code::Call_rel32_64, 0));
        results.iter().enumerate().for_each(|(part, &to)| self.load(to, result(part)));
        self.emit(Instruction::with_branch(Code::Jmp_rel32_64, back as u64));
    }

    /// At offset 0: calls [`callout::compute`] with the callout in `eax`, and keeps every register that a kernel uses.
    /// Two return addresses and six pushes leave the stack aligned.
    fn trampoline(&mut self) {
        let pointers = [WORKSPACE, LANES_LEFT, CONSTANTS, NARROW, WIDE, BITS];
        let bank = |bank| self.isa.registers(bank).map(move |number| Physical { bank, number });
        let slots = (self.scratch + SAVED..).step_by(ALIGNMENT).map(Address::Fixed);
        let saved: Vec<_> = bank(Bank::Vector).chain(bank(Bank::Mask)).zip(slots).collect();
        saved.iter().for_each(|&(register, slot)| self.store(slot, register));
        pointers.iter().for_each(|&pointer| self.emit(Instruction::with1(Code::Push_r64, pointer)));
        self.emit(Instruction::with2(Code::Add_rm64_imm32, WORKSPACE, self.scratch as i32));
        self.emit(Instruction::with2(Code::Mov_r32_rm32, EDX, EAX));
        self.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, callout::compute as *const () as u64));
        self.emit(Ok(Instruction::with(Code::VEX_Vzeroupper)));
        self.emit(Instruction::with1(Code::Call_rm64, RAX));
        pointers.iter().rev().for_each(|&pointer| self.emit(Instruction::with1(Code::Pop_r64, pointer)));
        saved.iter().for_each(|&(register, slot)| self.load(register, slot));
        self.emit(Ok(Instruction::with(Code::Retnq)));
    }

    fn register(&self, Physical { bank, number }: Physical) -> Register {
        let first = match (bank, self.isa) {
            (Bank::Mask, _) => Register::K0,
            (Bank::Vector, Isa::Avx2) => Register::YMM0,
            (Bank::Vector, Isa::Avx512) => Register::ZMM0,
        };
        first + number as u32
    }

    fn memory(&mut self, address: Address) -> MemoryOperand {
        let bytes = self.isa.vector_bytes();
        let (base, offset) = match address {
            Address::Row(row, vector) => {
                let reach = &mut self.entry.reaches[usize::from(row.wide)];
                *reach = row.offset.max(*reach);
                (if row.wide { WIDE } else { NARROW }, row.offset + vector * bytes)
            }
            Address::Fixed(offset) | Address::Scalar { offset, .. } => {
                self.end = self.end.max(offset + bytes);
                (WORKSPACE, offset)
            }
            Address::Constant { bits, wide } => (CONSTANTS, self.constant(bits, wide)),
        };
        MemoryOperand::with_base_displ(base, offset as i64)
    }

    /// AVX2 cannot broadcast an operand, so there a constant is stored as a whole vector.
    fn constant(&mut self, bits: u64, wide: bool) -> usize {
        *self.known_constants.entry((bits, wide)).or_insert_with(|| {
            let word = if wide { bits } else { bits << 32 | bits }.to_le_bytes();
            let offset = self.constants.len();
            self.constants.extend(word.repeat(if self.isa == Isa::Avx2 { 4 } else { 1 }));
            offset
        })
    }

    fn build(&mut self, code: Code, operands: &[Operand]) -> Instruction {
        let mut instruction = Instruction::default();
        instruction.set_code(code);
        for (at, operand) in (0..).zip(operands) {
            match *operand {
                Operand::Register(physical) => instruction.set_op_register(at, self.register(physical)),
                Operand::Half(Physical { number, .. }) => {
                    let first = if self.isa == Isa::Avx2 { Register::XMM0 } else { Register::YMM0 };
                    instruction.set_op_register(at, first + number as u32);
                }
                Operand::Memory(address) => {
                    let memory = self.memory(address);
                    let is_splat = matches!(address, Address::Scalar { .. } | Address::Constant { .. });
                    instruction.set_op_kind(at, OpKind::Memory);
                    instruction.set_memory_base(memory.base);
                    instruction.set_memory_displacement64(memory.displacement as u64);
                    instruction.set_memory_displ_size(1);
                    instruction.set_is_broadcast(is_splat && self.isa == Isa::Avx512);
                }
            }
        }
        instruction
    }

    fn jump(&mut self, code: Code) -> Forward {
        self.emit(Instruction::with_branch(code, self.length as u64));
        Forward(self.length)
    }

    fn land(&mut self, jump: Forward) {
        self.fixups.push((jump.0, self.length));
    }

    fn emit(&mut self, instruction: Result<Instruction, IcedError>) {
        let encoded = instruction.and_then(|instruction| self.encoder.encode(&instruction, self.length as u64));
        self.length += encoded.expect("the operands fit the encoding");
    }
}
