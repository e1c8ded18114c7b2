//! Fits a loop's body into the real registers, in one pass. When they run out, the value needed last goes to memory.

use smallvec::SmallVec;

use super::assembler::{Assembler, Operand, Physical};
use super::encodings::{self, Encoding, Last, Order};
use super::{Address, Bank, Body, Instruction, Isa, Kind, Reg};

const NEVER: usize = usize::MAX;

/// The most registers of each bank that hold computed values at once. Loaded ones can always be loaded again.
pub(super) fn peak_pressure(body: &Body) -> [usize; 2] {
    let (mut live, mut counts, mut peaks) = (vec![false; body.registers.len()], [0; 2], [0; 2]);
    for instruction in body.instructions.iter().rev() {
        for (registers, becomes) in [(&instruction.results[..], false), (&instruction.sources[..], true)] {
            for register in registers {
                if let ((bank, None), true) = (body.registers[register.0], live[register.0] != becomes) {
                    live[register.0] = becomes;
                    counts[bank as usize] = if becomes { counts[bank as usize] + 1 } else { counts[bank as usize] - 1 };
                    peaks[bank as usize] = counts[bank as usize].max(peaks[bank as usize]);
                }
            }
        }
    }
    peaks
}

#[derive(Clone, Copy)]
struct State {
    bank: Bank,
    held_in: Option<Physical>,
    home: Option<Address>,
    next_use: usize,
}

struct Allocator<'a> {
    assembler: &'a mut Assembler,
    states: Vec<State>,
    occupants: [[Option<Reg>; 32]; 2],
    /// For each bank, the registers that the current instruction has claimed, one bit each.
    claimed: [u32; 2],
    free_slots: Vec<usize>,
    slots: usize,
}

pub(super) fn emit(body: &Body, assembler: &mut Assembler) {
    let state = |&(bank, home): &(Bank, Option<Address>)| State { bank, held_in: None, home, next_use: NEVER };
    let mut states: Vec<State> = body.registers.iter().map(state).collect();
    let mut later_uses = Vec::new();
    for (at, instruction) in body.instructions.iter().enumerate().rev() {
        later_uses.extend(instruction.sources.iter().rev().map(|source| states[source.0].next_use));
        instruction.sources.iter().for_each(|source| states[source.0].next_use = at);
    }
    let occupants = [[None; 32]; 2];
    let mut allocator = Allocator { assembler, states, occupants, claimed: [0; 2], free_slots: Vec::new(), slots: 0 };
    for instruction in &body.instructions {
        allocator.claimed = [0; 2];
        for &source in &instruction.sources {
            let state = &mut allocator.states[source.0];
            state.next_use = later_uses.pop().expect("one for each source");
            state.held_in.into_iter().for_each(|physical| allocator.claim(physical));
        }
        allocator.instruction(instruction);
    }
}

impl Allocator<'_> {
    fn instruction(&mut self, Instruction { kind, results, sources }: &Instruction) {
        match *kind {
            Kind::Plain(encoding) => self.plain(encoding, results[0], sources),
            Kind::Blend { wide } => {
                let (mask, off) = (self.in_register(sources[0]), self.in_register(sources[1]));
                let on = self.operand(sources[2], wide);
                let result = self.finish(sources, results[0]);
                self.assembler.blend(wide, result, mask, off, on);
            }
            Kind::Fma { wide, negate_product, negate_addend } => {
                let (order, result, second, third) = self.fma([sources[0], sources[1], sources[2]], results[0], wide);
                let code = encodings::fma(self.assembler.isa, wide, negate_product, negate_addend, order);
                self.assembler.vector(code, &[Operand::Register(result), Operand::Register(second), third], None);
            }
            Kind::Store { to, stale } => {
                let source = self.in_register(sources[0]);
                if let Some(stale) = stale.filter(|stale| self.states[stale.0].next_use != NEVER) {
                    self.in_register(stale);
                    self.states[stale.0].home.take_if(|home| *home == to);
                }
                self.assembler.store(to, source);
            }
            Kind::Bits { group } => {
                let parts: SmallVec<[_; 2]> = sources.iter().map(|&source| self.in_register(source)).collect();
                self.assembler.store_mask_bits(&parts, group);
            }
            Kind::Patch { callout, mask_parts } => {
                let held: Vec<_> = sources.iter().map(|&source| self.in_register(source)).collect();
                let (mask, rest) = held.split_at(mask_parts);
                let usual = results.iter().zip(&sources[mask_parts..]);
                let usual: Vec<_> = usual.map(|(&result, &source)| self.overwritable(source, result)).collect();
                self.assembler.patch(callout, mask, &usual, &rest[usual.len()..]);
            }
        }
        sources.iter().chain(results).for_each(|&register| self.release_if_dead(register));
    }

    fn plain(&mut self, encoding: Encoding, result: Reg, sources: &[Reg]) {
        let mut ordered: SmallVec<[Reg; 2]> = sources.into();
        if encoding.commutes && !self.is_held(ordered[0]) && self.is_held(ordered[1]) {
            ordered.swap(0, 1);
        }
        let last = ordered.pop().expect("an instruction has a source");
        let mut operands: SmallVec<[_; 3]> =
            ordered.iter().map(|&source| Operand::Register(self.in_register(source))).collect();
        operands.push(match encoding.last {
            Last::Register => Operand::Register(self.in_register(last)),
            Last::Half => Operand::Half(self.in_register(last)),
            Last::Memory { wide } => self.operand(last, wide),
        });
        let result = self.finish(sources, result);
        operands.insert(0, if encoding.half_result { Operand::Half(result) } else { Operand::Register(result) });
        self.assembler.vector(encoding.code, &operands, encoding.immediate);
    }

    /// Overwrites the source that is cheapest to lose: one that dies here, else one that has to be loaded anyway.
    fn fma(&mut self, sources: [Reg; 3], result: Reg, wide: bool) -> (Order, Physical, Physical, Operand) {
        let price = |at: &usize| match (self.is_held(sources[*at]), self.states[sources[*at].0].next_use) {
            (true, NEVER) => 0,
            (false, NEVER) => 1,
            (false, _) => 2,
            (true, _) => 3,
        };
        let tied = (0..3).min_by_key(price).expect("three is not none");
        let [factor, other] = [[1, 2], [0, 2], [0, 1]][tied].map(|at| sources[at]);
        let swapped = !self.is_held(factor) && self.is_held(other);
        let (second, third) = if swapped { (other, factor) } else { (factor, other) };
        let (second, third) = (self.in_register(second), self.operand(third, wide));
        let order = match (tied, swapped) {
            (2, _) => Order::R231,
            (_, true) => Order::R132,
            (_, false) => Order::R213,
        };
        (order, self.overwritable(sources[tied], result), second, third)
    }

    fn is_held(&self, register: Reg) -> bool {
        self.states[register.0].held_in.is_some()
    }

    fn claim(&mut self, physical: Physical) {
        self.claimed[physical.bank as usize] |= 1 << physical.number;
    }

    fn occupant(&mut self, physical: Physical) -> &mut Option<Reg> {
        &mut self.occupants[physical.bank as usize][physical.number]
    }

    fn assign(&mut self, register: Reg, physical: Physical) -> Physical {
        *self.occupant(physical) = Some(register);
        self.states[register.0].held_in = Some(physical);
        self.claim(physical);
        physical
    }

    fn free_register(&self, bank: Bank) -> Option<Physical> {
        let number =
            self.assembler.isa.registers(bank).find(|&number| self.occupants[bank as usize][number].is_none())?;
        Some(Physical { bank, number })
    }

    fn vacate(&mut self, bank: Bank) -> Physical {
        self.free_register(bank).unwrap_or_else(|| {
            let unclaimed =
                self.assembler.isa.registers(bank).filter(|number| self.claimed[bank as usize] >> number & 1 == 0);
            let occupants = unclaimed.filter_map(|number| self.occupants[bank as usize][number]);
            // Dropping a value that is in memory already saves a store, which is worth a reload a little sooner.
            let distance = |victim: &Reg| {
                let state = self.states[victim.0];
                state.next_use.saturating_add(if state.home.is_some() { 16 } else { 0 })
            };
            let victim = occupants.max_by_key(distance).expect("no instruction needs a whole bank");
            let physical = self.states[victim.0].held_in.take().expect("an occupant is held");
            if self.states[victim.0].home.is_none() {
                let slot = self.free_slots.pop().unwrap_or_else(|| {
                    self.slots += 1;
                    self.assembler.spill_slot(self.slots - 1)
                });
                self.assembler.store(Address::Fixed(slot), physical);
                self.states[victim.0].home = Some(Address::Fixed(slot));
            }
            physical
        })
    }

    fn home(&self, register: Reg) -> Address {
        self.states[register.0].home.expect("a value is in a register or in memory")
    }

    fn in_register(&mut self, register: Reg) -> Physical {
        let physical = self.states[register.0].held_in.unwrap_or_else(|| {
            let physical = self.vacate(self.states[register.0].bank);
            self.assembler.load(physical, self.home(register));
            physical
        });
        self.assign(register, physical)
    }

    /// Reads straight from memory, unless the value is needed again and a register is to be had for nothing.
    fn operand(&mut self, register: Reg, wide: bool) -> Operand {
        let State { held_in, home, next_use, bank } = self.states[register.0];
        let readable = |home: &Address| match (*home, self.assembler.isa) {
            (Address::Scalar { .. }, Isa::Avx2) => false,
            (Address::Scalar { wide: own, .. } | Address::Constant { wide: own, .. }, Isa::Avx512) => own == wide,
            _ => true,
        };
        match home.filter(readable) {
            Some(home) if held_in.is_none() && (next_use == NEVER || self.free_register(bank).is_none()) => {
                Operand::Memory(home)
            }
            _ => Operand::Register(self.in_register(register)),
        }
    }

    /// A register for `result` that starts with the value of `source`.
    fn overwritable(&mut self, source: Reg, result: Reg) -> Physical {
        let State { held_in, next_use, .. } = self.states[source.0];
        if let (Some(physical), NEVER) = (held_in, next_use)
            && *self.occupant(physical) == Some(source)
        {
            return self.assign(result, physical);
        }
        let physical = self.vacate(Bank::Vector);
        match held_in {
            Some(from) => self.assembler.copy(physical, from),
            None => self.assembler.load(physical, self.home(source)),
        }
        self.assign(result, physical)
    }

    /// A register for the result of an instruction that reads all its sources before it writes.
    fn finish(&mut self, sources: &[Reg], result: Reg) -> Physical {
        let bank = self.states[result.0].bank;
        let dying = sources.iter().map(|source| self.states[source.0]).filter(|state| state.next_use == NEVER);
        let reusable = dying.filter_map(|state| state.held_in).find(|physical| physical.bank == bank);
        let physical = reusable.unwrap_or_else(|| self.vacate(bank));
        self.assign(result, physical)
    }

    fn release_if_dead(&mut self, register: Reg) {
        let state = &mut self.states[register.0];
        if state.next_use != NEVER {
            return;
        }
        if let Some(Address::Fixed(slot)) = state.home.take() {
            self.free_slots.push(slot);
        }
        if let Some(physical) = state.held_in.take() {
            self.occupant(physical).take_if(|occupant| *occupant == register);
        }
    }
}
