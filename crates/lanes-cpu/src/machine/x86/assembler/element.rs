//! The frame of one element's code, its jumps, and its arithmetic on counters and addresses.

use iced_x86::Register::{self, EAX, R12, R13, R14, R15, RAX, RBP, RBX, RSI};
use iced_x86::{Code, Instruction, MemoryOperand};

use super::{Argument, Isa};
use crate::machine::assembler::Assembler;
use crate::machine::body::{Address, General, Test};
use crate::machine::executable::STOP_FLAG;
use crate::machine::registers::Physical;
use crate::machine::target::{Elements, Forward, Helper};
use crate::machine::x86::encodings::{self, Basic};

const CALLEE_SAVED: [Register; 6] = [RBX, RBP, R12, R13, R14, R15];

impl Elements for Assembler {
    fn enter_element(&mut self) {
        CALLEE_SAVED.iter().for_each(|&register| self.emit(Instruction::with1(Code::Push_r64, register)));
        self.emit(Instruction::with1(Code::Jmp_rm64, RSI));
    }

    fn set_reason(&mut self, reason: u32) {
        self.emit(Instruction::with2(Code::Mov_r32_imm32, EAX, reason));
    }

    fn leave_element(&mut self) {
        CALLEE_SAVED.iter().rev().for_each(|&register| self.emit(Instruction::with1(Code::Pop_r64, register)));
        self.emit(Ok(Instruction::with(Code::VEX_Vzeroupper)));
        self.emit(Ok(Instruction::with(Code::Retnq)));
    }

    fn begin_loop(&mut self, polls: bool) -> usize {
        let top = self.length;
        if polls {
            let flag = self.memory(Address::Fixed(STOP_FLAG));
            self.emit(Instruction::with2(Code::Mov_r64_rm64, RAX, flag));
            self.emit(Instruction::with2(Code::Cmp_rm8_imm8, MemoryOperand::with_base(RAX), 0));
            self.emit(Instruction::with_branch(Code::Jne_rel32_64, self.stopped as u64));
        }
        top
    }

    /// Sets the flags, or for an index, `eax`.
    fn test(&mut self, test: Test, tested: Physical) {
        let register = self.register(tested);
        match test {
            Test::Truth if tested.class.is_scalar => self.lanes_to_eax(&[tested], 1),
            Test::Truth => {
                let test = encodings::basic(self.isa, Basic::TestMask { half: false });
                self.vector(test, &[Argument::Register(tested); 2], None)
            }
            Test::Below(limit) => match i32::try_from(limit) {
                Ok(limit) => self.emit(Instruction::with2(Code::Cmp_rm64_imm32, register, limit)),
                Err(_) => {
                    self.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, limit as u64));
                    self.emit(Instruction::with2(Code::Cmp_rm64_r64, register, RAX));
                }
            },
            Test::Index(_) => self.emit(Instruction::with2(
                encodings::basic(self.isa, Basic::FromLane { wide: false }),
                EAX,
                register,
            )),
        }
    }

    fn repeat(&mut self, test: Test, top: usize) {
        let code = if test == Test::Truth { Code::Jne_rel32_64 } else { Code::Jl_rel32_64 };
        self.emit(Instruction::with_branch(code, top as u64));
    }

    fn skip_if_true(&mut self) -> Forward {
        self.jump(Code::Jne_rel32_64)
    }

    fn skip_from(&mut self, index: usize) -> Forward {
        self.emit(Instruction::with2(Code::Cmp_rm32_imm32, EAX, index as u32));
        self.jump(Code::Jae_rel32_64)
    }

    fn general(&mut self, op: General, result: Physical, sources: &[Physical]) {
        let (to, a, b) = (self.register(result), self.register(sources[0]), self.register(sources[sources.len() - 1]));
        match op {
            General::Plus(step) => {
                self.emit(Instruction::with2(Code::Lea_r64_m, to, MemoryOperand::with_base_displ(a, step.into())))
            }
            General::Sum => self.emit(Instruction::with2(Code::Lea_r64_m, to, MemoryOperand::with_base_index(a, b))),
            General::Times(factor) => match i32::try_from(factor) {
                Ok(factor) => self.emit(Instruction::with3(Code::Imul_r64_rm64_imm32, to, a, factor)),
                Err(_) => {
                    self.emit(Instruction::with2(Code::Mov_r64_imm64, RAX, factor));
                    self.emit(Instruction::with2(Code::Imul_r64_rm64, RAX, a));
                    self.emit(Instruction::with2(Code::Mov_r64_rm64, to, RAX));
                }
            },
            General::FromScalar { wide } => {
                let code = encodings::basic(self.isa, Basic::FromLane { wide });
                self.emit(Instruction::with2(code, if wide { to } else { EAX }, a));
                if !wide {
                    self.emit(Instruction::with2(Code::Movsxd_r64_rm32, to, EAX));
                }
            }
            General::ToScalar => {
                self.emit(Instruction::with2(encodings::basic(self.isa, Basic::ToLane { wide: true }), to, a))
            }
        }
    }
}

impl Assembler {
    /// Gives a scalar that was written to its first 32 bits the form that its [class](crate::machine::body::Class) has.
    pub(super) fn repeat_first_lane(&mut self, scalar: Physical) {
        if let (Isa::Avx2, Some(broadcast)) = (self.isa, encodings::helper(self.isa, Helper::Broadcast { wide: false }))
        {
            self.vector(broadcast.code, &[Argument::Register(scalar), Argument::Half(scalar)], None);
        }
    }
}
