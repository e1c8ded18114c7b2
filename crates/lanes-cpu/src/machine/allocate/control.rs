//! Loops, switches and pauses.
//!
//! A live value that is not in a register is in memory. So all that two paths must agree on where they meet is which
//! values are in which registers, and each path moves them back to where they were at the start of the construct.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Allocator, NEVER, peak_pressure};
use crate::machine::body::{Address, BANKS, Body, Control, Instruction, Kind, Reg, Test};
use crate::machine::registers::Physical;
use crate::machine::target::{Elements, Forward, InstructionSet, Moves};

/// For each bank, the registers that a loop's state or a switch's results leave to the work itself.
const LEFT_FREE: [usize; 3] = [4, 3, 4];

/// What is known of a loop or a switch before its instructions are allocated.
#[derive(Default)]
pub(super) struct Construct {
    /// The place of its last instruction.
    end: usize,
    /// The values from outside that a loop reads.
    captured: Vec<Reg>,
    /// The registers that a loop needs for its own values. Absent if it holds another loop.
    pressure: Option<[usize; 3]>,
}

#[derive(Clone, Copy, PartialEq)]
enum Location {
    Register(Physical),
    Slot(usize),
}

/// A loop or a switch that is being written.
pub(super) struct Open {
    end: usize,
    /// The values that were in registers at its start, and where each was in memory too.
    held: Vec<(Reg, Physical, Option<Address>)>,
    /// Where the state or the results go.
    carried: Option<Vec<Location>>,
    top: usize,
    /// The jumps to each arm that is still to come, last first, and those to the end.
    to_arms: Vec<Vec<Forward>>,
    to_end: Vec<Forward>,
}

/// Describes each construct, by the place of its first instruction, and keeps what a loop reads alive to its end.
pub(super) fn survey(body: &mut Body) -> FxHashMap<usize, Construct> {
    let (mut constructs, mut born) = (FxHashMap::<usize, Construct>::default(), vec![None; body.registers.len()]);
    let (mut loops, mut switches) = (Vec::<(usize, Vec<Reg>, bool)>::new(), Vec::<(usize, usize)>::new());
    for at in 0..body.instructions.len() {
        let Instruction { kind, results, sources } = &body.instructions[at];
        results.iter().for_each(|result| born[result.0] = Some(at));
        if let Some((start, captured, _)) = loops.last_mut() {
            captured.extend(sources.iter().filter(|source| born[source.0] < Some(*start)));
        }
        match *kind {
            Kind::Control(Control::Loop { .. }) => {
                sources.iter().for_each(|param| born[param.0] = Some(at));
                loops.push((at, Vec::new(), false));
            }
            Kind::Control(Control::Again(_)) => {
                let (start, mut captured, holds_loop) = loops.pop().expect("a loop is open");
                captured.sort_unstable();
                captured.dedup();
                if let Some((outer_start, outer, outer_holds_loop)) = loops.last_mut() {
                    outer.extend(captured.iter().filter(|source| born[source.0] < Some(*outer_start)));
                    *outer_holds_loop = true;
                }
                let own = || peak_pressure(body, &body.instructions[start..=at], |it| born[it.0] >= Some(start));
                let pressure = (!holds_loop).then(own);
                body.instructions[at].sources.extend_from_slice(&captured);
                constructs.insert(start, Construct { end: at, captured, pressure });
            }
            Kind::Control(Control::Switch(test)) => {
                switches.push((at, if let Test::Index(arms) = test { arms } else { 2 }))
            }
            Kind::Control(Control::EndArm) => {
                switches.last_mut().expect("a switch is open").1 -= 1;
                let closed = switches.pop_if(|(_, arms_left)| *arms_left == 0);
                constructs.extend(closed.map(|(start, _)| (start, Construct { end: at, ..Construct::default() })));
            }
            _ => {}
        }
    }
    constructs
}

impl Allocator<'_> {
    pub(super) fn control(&mut self, at: usize, control: Control, results: &[Reg], sources: &[Reg]) {
        self.claimed = [0; 3];
        match control {
            Control::Loop { polls } => self.begin_loop(at, sources, polls),
            Control::Again(test) => {
                let mut open = self.open.pop().expect("a loop is open");
                let (tested, yields) = sources.split_at(test.registers());
                let tested = self.in_registers(tested);
                // No move changes the flags.
                self.assembler.test(test, &tested);
                self.converge(&mut open, &yields[..results.len()], at);
                self.assembler.repeat(test, open.top);
                self.leave(&open, results, sources);
            }
            Control::Switch(test) => {
                let selector = self.in_registers(sources);
                let mut to_arms = self.assembler.branch(test, &selector);
                to_arms.reverse();
                to_arms.pop().into_iter().flatten().for_each(|jump| self.assembler.land(jump));
                sources.iter().for_each(|&source| self.release_if_dead(source));
                let (end, held) = (self.constructs[&at].end, self.held());
                self.open.push(Open { end, held, carried: None, top: 0, to_arms, to_end: Vec::new() });
            }
            Control::EndArm => {
                let mut open = self.open.pop().expect("a switch is open");
                let end = open.end;
                self.converge(&mut open, sources, end + 1);
                let Some(to_next) = open.to_arms.pop() else {
                    open.to_end.drain(..).for_each(|jump| self.assembler.land(jump));
                    return self.leave(&open, results, sources);
                };
                open.to_end.push(self.assembler.skip());
                to_next.into_iter().for_each(|jump| self.assembler.land(jump));
                self.restore(&open, sources);
                self.open.push(open);
            }
            Control::Pause(site) => {
                self.held().into_iter().for_each(|(register, ..)| self.evict(register));
                self.assembler.pause(site);
            }
        }
    }

    fn held(&self) -> Vec<(Reg, Physical, Option<Address>)> {
        let described =
            |&register: &Reg| Some((register, self.states[register.0].held_in?, self.states[register.0].home));
        self.occupants.iter().flatten().flatten().filter_map(described).collect()
    }

    /// Gives registers first to the state, then to what the loop reads, then to whatever has one.
    fn begin_loop(&mut self, at: usize, params: &[Reg], polls: bool) {
        let Construct { end, captured, pressure } = self.constructs.remove(&at).expect("every loop was surveyed");
        for bank in BANKS {
            let size = self.assembler.isa.registers(bank).len();
            let in_bank = |this: &Self, registers: &[Reg]| -> Vec<Reg> {
                let mut found: Vec<_> =
                    registers.iter().copied().filter(|it| this.states[it.0].class.bank == bank).collect();
                found.sort_by_key(|it| this.states[it.0].next_use);
                found
            };
            let occupants = in_bank(self, &self.held().iter().map(|&(register, ..)| register).collect::<Vec<_>>());
            let (mut state, read) = (in_bank(self, params), in_bank(self, &captured));
            let in_memory = state.split_off(state.len().min(size.saturating_sub(LEFT_FREE[bank as usize])));
            let spare =
                pressure.map_or(0, |pressure| size.saturating_sub(pressure[bank as usize].max(state.len()) + 2));
            let is_idle =
                |it: &&Reg| !state.contains(it) && !in_memory.contains(it) && captured.binary_search(it).is_err();
            let kept: Vec<_> =
                read.iter().chain(occupants.iter().filter(is_idle)).take(spare).chain(&state).copied().collect();
            occupants.iter().filter(|it| !kept.contains(it)).for_each(|&register| self.evict(register));
            kept.iter().for_each(|&register| _ = self.in_register(register));
        }
        let carried = params.iter().map(|&param| self.pin(param)).collect();
        let params: FxHashSet<_> = params.iter().collect();
        let held = self.held().into_iter().filter(|(register, ..)| !params.contains(register)).collect();
        let top = self.assembler.begin_loop(polls);
        self.open.push(Open { end, held, carried: Some(carried), top, to_arms: Vec::new(), to_end: Vec::new() });
    }

    /// Makes where a parameter is now the one place where each step will find it.
    fn pin(&mut self, param: Reg) -> Location {
        match (self.states[param.0].held_in, self.states[param.0].home) {
            (Some(physical), _) => {
                self.forget_home(param);
                Location::Register(physical)
            }
            (None, Some(Address::Fixed(slot))) => {
                self.states[param.0].owns_slot = false;
                Location::Slot(slot)
            }
            _ => unreachable!("a copy is in a register or a slot"),
        }
    }

    /// The first arm decides where a switch's results go: where they are, if nothing that outlives it belongs there.
    fn place_results(&mut self, yields: &[Reg], mut taken: Vec<Physical>) -> Vec<Location> {
        let place = |&source: &Reg| {
            let (class, held_in) = (self.states[source.0].class, self.states[source.0].held_in);
            let free = self.assembler.isa.registers(class.bank).map(|number| Physical { class, number });
            let free: Vec<_> = free.filter(|it| !taken.iter().any(|other| other.is(*it))).collect();
            if free.len() <= LEFT_FREE[class.bank as usize] {
                return Location::Slot(self.slots.take(class, self.assembler));
            }
            let physical = held_in.filter(|it| free.contains(it)).unwrap_or(free[free.len() - 1]);
            taken.push(physical);
            Location::Register(physical)
        };
        yields.iter().map(place).collect()
    }

    /// Moves the yields to their locations, and back what was held at the start and is used at `needed_from` or later.
    fn converge(&mut self, open: &mut Open, yields: &[Reg], needed_from: usize) {
        let returning = open.held.iter().filter(|(register, ..)| self.states[register.0].last_use >= needed_from);
        let mut moves: Vec<_> = returning.map(|&(register, physical, _)| (register, physical)).collect();
        let taken = || moves.iter().map(|&(_, physical)| physical).collect();
        let carried = open.carried.get_or_insert_with(|| self.place_results(yields, taken()));
        let mut stores = Vec::new();
        for (&source, &location) in yields.iter().zip(&*carried) {
            match location {
                Location::Register(physical) => moves.push((source, physical)),
                Location::Slot(slot) => stores.push((source, slot)),
            }
        }
        self.store_all(stores, &moves);
        self.move_all(moves);
    }

    /// All at once: a source that lies in one of the slots is taken out before that is written.
    fn store_all(&mut self, mut stores: Vec<(Reg, usize)>, later: &[(Reg, Physical)]) {
        stores.retain(|&(source, slot)| self.states[source.0].home != Some(Address::Fixed(slot)));
        stores.sort_by_key(|&(source, _)| !self.is_held(source));
        let (mut uses, mut tenants) = (FxHashMap::<Reg, usize>::default(), FxHashMap::default());
        for source in stores.iter().map(|&(source, _)| source).chain(later.iter().map(|&(source, _)| source)) {
            *uses.entry(source).or_default() += 1;
            tenants.extend(self.states[source.0].home.map(|home| (home, source)));
        }
        for (source, slot) in stores {
            self.claimed = [0; 3];
            let physical = self.in_register(source);
            if let Some(tenant) = tenants.remove(&Address::Fixed(slot)).filter(|tenant| uses[tenant] > 0) {
                self.in_register(tenant);
                self.states[tenant.0].home = None;
            }
            self.assembler.store(Address::Fixed(slot), physical);
            // It keeps its slot, from which a loop's next step may load it.
            if *uses.entry(source).and_modify(|left| *left -= 1).or_default() == 0
                && self.states[source.0].next_use == NEVER
            {
                self.leave_register(source);
            }
        }
    }

    /// All at once. A cycle is broken through memory. Afterwards the allocator no longer knows what registers hold.
    fn move_all(&mut self, moves: Vec<(Reg, Physical)>) {
        let from = |this: &Self, source: Reg| this.states[source.0].held_in;
        let (mut copies, mut loads): (Vec<_>, Vec<_>) =
            moves.into_iter().partition(|&(source, _)| self.is_held(source));
        copies.retain(|&(source, to)| !from(self, source).is_some_and(|from| from.is(to)));
        while !copies.is_empty() {
            let is_read =
                |to: Physical| copies.iter().any(|&(source, _)| from(self, source).is_some_and(|it| it.is(to)));
            if let Some(ready) = copies.iter().position(|&(_, to)| !is_read(to)) {
                let (source, to) = copies.swap_remove(ready);
                self.assembler.copy(to, from(self, source).expect("it is held"));
            } else {
                self.save(copies[0].0);
                loads.push(copies.swap_remove(0));
            }
        }
        loads.into_iter().for_each(|(source, to)| self.assembler.load(to, self.home(source)));
    }

    /// Goes back to the state at the start of a construct, less what has died.
    fn restore(&mut self, open: &Open, sources: &[Reg]) {
        for register in std::mem::take(&mut self.occupants).into_iter().flatten().flatten() {
            self.states[register.0].held_in = None;
        }
        sources.iter().for_each(|&source| self.release_if_dead(source));
        for &(register, physical, home) in &open.held {
            if self.states[register.0].next_use != NEVER {
                self.assign(register, physical);
                if home.is_none() {
                    self.forget_home(register);
                }
            }
        }
    }

    fn leave(&mut self, open: &Open, results: &[Reg], sources: &[Reg]) {
        self.restore(open, sources);
        for (&result, location) in results.iter().zip(open.carried.iter().flatten()) {
            match *location {
                Location::Register(physical) => _ = self.assign(result, physical),
                Location::Slot(slot) => self.lodge(result, slot),
            }
        }
    }
}
