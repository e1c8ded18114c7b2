//! Switches, and loops that take one step at a time.

use lanes_compiler::ir::{Block, ForEach, Inst, Loop, Switch, Type, Value, count};
use smallvec::smallvec;

use super::{Counter, Groups, Held, Writer};
use crate::machine::body::{Address, Class, Control, General, Kind, Reg, Test};
use crate::machine::registers::Group;

/// A loop of at most so many steps, and so many instructions in all, is written out.
const UNROLLED: [usize; 2] = [4, 96];

/// A counted loop of more instructions than the first, about a millisecond, polls for a stop if a step has at least the
/// second, beside which a poll costs nothing. From the third on it polls however short its steps are.
const POLLED: [f64; 3] = [(1 << 22) as f64, 256.0, (1 << 30) as f64];

/// The values that a loop carries or a switch gives.
pub(super) type State = Vec<Groups>;

type Step<'a, W> = dyn FnMut(&mut W, Counter, State) -> State + 'a;

pub(super) fn size(block: &Block) -> usize {
    count(&block.insts, |_| true)
}

fn polls(each: &ForEach) -> bool {
    let step = work(&each.body);
    step * each.count as f64 >= if step >= POLLED[1] { POLLED[0] } else { POLLED[2] }
}

/// How many instructions a block may run on single entries. A loop of unknown length polls, so it counts as one step.
fn work(block: &Block) -> f64 {
    let of = |inst: &Inst| {
        let steps = if let Inst::ForEach(each) = inst { each.count } else { 1 };
        steps as f64 * inst.blocks().iter().map(work).fold(1.0, f64::max)
    };
    block.insts.iter().map(of).sum()
}

impl Writer<'_> {
    /// Values in the form of those that they will become.
    pub(super) fn state(&mut self, values: &[Value], like: &[Value]) -> State {
        let form = |(&value, &like): (&Value, &Value)| match self.is_vector(like) {
            true => self.groups(value),
            false => smallvec![self.scalar(value)],
        };
        values.iter().zip(like).map(form).collect()
    }

    pub(super) fn define_all(&mut self, values: &[Value], state: State) {
        values.iter().zip(state).for_each(|(&value, groups)| self.define(value, groups));
    }

    /// Returns what it yields, in the form of the values `like`.
    pub(super) fn block(&mut self, params: &[Value], state: State, block: &Block, like: &[Value]) -> State {
        self.define_all(params, state);
        self.depth += 1;
        self.insts(&block.insts);
        self.depth -= 1;
        self.state(&block.yields, like)
    }

    /// All paths must agree on the number of registers, so a mask goes in one.
    pub(super) fn registers(&mut self, state: &mut State) -> Vec<Reg> {
        for group in state.iter_mut().flatten().filter(|group| group.ty == Type::Bool && group.parts.len() > 1) {
            self.selector.shape = self.whole_group();
            group.parts = self.selector.mask(group, 1);
        }
        state.iter().flatten().flat_map(|group| group.parts.clone()).collect()
    }

    pub(super) fn switch(&mut self, switch: &Switch) {
        let selector = self.scalar(switch.selector);
        let test = if selector.ty == Type::Bool { Test::Truth } else { Test::Index(switch.arms.len()) };
        let results = self.choose(test, &selector, switch.arms.len(), &mut |this, arm| {
            this.block(&[], State::new(), &switch.arms[arm], &switch.results)
        });
        self.define_all(&switch.results, results);
    }

    pub(super) fn choose(
        &mut self,
        test: Test,
        selector: &Group,
        arms: usize,
        arm: &mut dyn FnMut(&mut Self, usize) -> State,
    ) -> State {
        self.selector.code.push(Kind::Control(Control::Switch(test)), &[], &selector.parts);
        let write = |number: usize| {
            self.selector.code.begin_arm();
            let mut state = arm(self, number);
            let yields = self.registers(&mut state);
            self.selector.forget_masks();
            refilled(state, &self.selector.code.end_arm(&yields, number + 1 == arms))
        };
        (0..arms).map(write).reduce(|_, last| last).expect("a switch has an arm")
    }

    pub(super) fn repeat(&mut self, repeat: &Loop) {
        let mut arm = |this: &mut Self, enters: usize| {
            let mut state = this.state(&repeat.init, &repeat.params);
            if enters == 0 {
                return state;
            }
            let init = this.registers(&mut state);
            let params = refilled(state, &this.selector.code.begin_loop(&init, false, true));
            let mut state = this.block(&repeat.params, params, &repeat.body, &repeat.params);
            let (again, yields) = (this.scalar(repeat.again), this.registers(&mut state));
            this.selector.forget_masks();
            refilled(state, &this.selector.code.end_loop(Test::Truth, again.parts[0], &yields))
        };
        let enter = self.scalar(repeat.enter);
        let results = match enter.constant {
            Some(bits) => arm(self, usize::from(bits != 0)),
            None => self.choose(Test::Truth, &enter, 2, &mut arm),
        };
        self.define_all(&repeat.results, results);
    }

    /// Inside a strip, each step works on vectors.
    pub(super) fn step_by_step(&mut self, each: &ForEach) {
        let step = &mut |this: &mut Self, counter, state| {
            this.values[each.counter.index()] = Some(Held::Scalar(this.set_counter(each.counter, counter)));
            this.block(&each.params, state, &each.body, &each.params)
        };
        let init = self.state(&each.init, &each.params);
        let results = if each.count <= UNROLLED[0] && each.count * size(&each.body) <= UNROLLED[1] {
            (0..each.count).fold(init, |state, offset| step(self, Counter { register: None, offset }, state))
        } else {
            self.count(each, each.count, 1, init, step)
        };
        self.define_all(&each.results, results);
    }

    /// A loop whose counter goes from 0 up to `end`, which is not 0, for steps of `each`.
    pub(super) fn count(
        &mut self,
        each: &ForEach,
        end: usize,
        stride: usize,
        mut state: State,
        step: &mut Step<Self>,
    ) -> State {
        let zero = self.selector.code.load(Class::GENERAL, Address::Constant { bits: 0, wide: true });
        let init = [self.registers(&mut state), vec![zero]].concat();
        let params = self.selector.code.begin_loop(&init, true, polls(each));
        let counter = params[params.len() - 1];
        let mut state = step(self, Counter { register: Some(counter), offset: 0 }, refilled(state, &params));
        let mut yields = self.registers(&mut state);
        let next = self.selector.code.emit(Kind::General(General::Plus(stride as i32)), Class::GENERAL, &[counter]);
        yields.push(next);
        self.selector.forget_masks();
        refilled(state, &self.selector.code.end_loop(Test::Below(end), next, &yields))
    }
}

/// A state of the same form, in other registers.
pub(super) fn refilled(mut state: State, registers: &[Reg]) -> State {
    state.iter_mut().flatten().for_each(|group| group.constant = None);
    state.iter_mut().flatten().flat_map(|group| &mut group.parts).zip(registers).for_each(|(part, &new)| *part = new);
    state
}
