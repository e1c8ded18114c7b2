//! Instructions as C++ statements, with real branches and loops.

use std::fmt::{Display, Write};

use lanes_compiler::ir::{ArrayId, Block, Inst, Loop, Op, Program, Switch, Type, Value};
use rustc_hash::FxHashMap;

use super::expression::{self, literal, type_name};
use super::storage::Storage;

pub(super) struct Printer<'a> {
    program: &'a Program,
    storage: &'a Storage<'a>,
    pub text: String,
    depth: usize,
    /// The values that are variables of the whole kernel.
    declared: Vec<bool>,
}

impl<'a> Printer<'a> {
    pub fn new(program: &'a Program, storage: &'a Storage<'a>) -> Self {
        Self { program, storage, text: String::new(), depth: 1, declared: vec![false; program.values.len()] }
    }

    pub fn line(&mut self, line: impl Display) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 4 * self.depth);
    }

    /// `opening`, then what `body` prints, indented, then `closing`.
    pub fn nest(&mut self, opening: impl Display, closing: &str, body: impl FnOnce(&mut Self)) {
        self.line(opening);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line(closing);
    }

    pub fn name(&self, value: Value) -> String {
        expression::name(&self.program.values, value)
    }

    /// Makes values variables from here on.
    pub fn declare(&mut self, values: &[Value]) {
        for &value in values {
            if !std::mem::replace(&mut self.declared[value.index()], true) {
                self.line(format_args!("{} {};", type_name(self.program.values.ty(value)), self.name(value)));
            }
        }
    }

    fn define(&mut self, value: Value, expression: impl Display) {
        let (ty, name) = (type_name(self.program.values.ty(value)), self.name(value));
        match self.declared[value.index()] {
            true => self.line(format_args!("{name} = {expression};")),
            false => self.line(format_args!("const {ty} {name} = {expression};")),
        }
    }

    pub fn define_all(&mut self, values: &[Value], sources: &[Value]) {
        for (&value, &source) in values.iter().zip(sources) {
            self.define(value, self.name(source));
        }
    }

    pub fn insts<'i>(&mut self, insts: impl IntoIterator<Item = &'i Inst, IntoIter: Clone>) {
        let insts = insts.into_iter();
        // The sine and cosine of one angle share their argument reduction.
        let mut angles = FxHashMap::<Value, (usize, bool)>::default();
        insts.clone().filter_map(angle_of).for_each(|(_, _, angle)| angles.entry(angle).or_default().0 += 1);
        for inst in insts {
            let shared = angle_of(inst).filter(|(_, _, angle)| angles[angle].0 > 1);
            let Some((dst, op, angle)) = shared else {
                self.inst(inst);
                continue;
            };
            if angles.insert(angle, (2, true)).is_some_and(|(_, printed)| !printed) {
                self.line(format_args!("const auto angle{} = op::angle({});", angle.index(), self.name(angle)));
            }
            self.define(dst, format_args!("angle{}.{}", angle.index(), op.name()));
        }
    }

    fn inst(&mut self, inst: &Inst) {
        let (values, storage) = (&self.program.values, self.storage);
        match inst {
            Inst::Apply { dst, op, args } => {
                let names: Vec<_> = args.iter().map(|&arg| self.name(arg)).collect();
                self.define(*dst, expression::apply(*op, &names, values.ty(args[args.len() - 1]), values.ty(*dst)));
            }
            Inst::Load { dst, array, index } => self.define(*dst, storage.load(*array, &self.index(*array, *index))),
            Inst::Store { array, index, value } => {
                self.line(storage.store(*array, &self.index(*array, *index), &self.name(*value)));
            }
            Inst::Fill { array, value } => self.set_all(*array, &self.name(*value)),
            Inst::Copy { to, from } => self.set_all(*to, &storage.load(*from, "i")),
            Inst::Switch(switch) => self.switch(switch),
            Inst::Loop(repeat) => {
                self.declare(&repeat.results);
                self.define_all(&repeat.results, &repeat.init);
                self.nest(format_args!("for (bool again = {}; again;) {{", self.name(repeat.enter)), "}", |printer| {
                    printer.step(repeat);
                    printer.line(format_args!("again = {};", printer.name(repeat.again)));
                });
            }
        }
    }

    /// One step of a loop, whose state is kept in its results.
    pub fn step(&mut self, repeat: &Loop) {
        self.define_all(&repeat.params, &repeat.results);
        self.block(&repeat.body, &repeat.results);
    }

    fn block(&mut self, block: &Block, results: &[Value]) {
        self.insts(&block.insts);
        self.define_all(results, &block.yields);
    }

    fn switch(&mut self, Switch { selector, arms, results }: &Switch) {
        self.declare(results);
        if self.program.values.ty(*selector) == Type::Bool {
            self.nest(format_args!("if ({}) {{", self.name(*selector)), "}", |printer| {
                printer.block(&arms[1], results)
            });
            return self.nest("else {", "}", |printer| printer.block(&arms[0], results));
        }
        self.nest(format_args!("switch ({}) {{", self.name(*selector)), "}", |printer| {
            for (number, arm) in arms.iter().enumerate() {
                let label = if number + 1 == arms.len() { "default".into() } else { format!("case {number}") };
                printer.nest(format_args!("{label}: {{"), "} break;", |printer| printer.block(arm, results));
            }
        });
    }

    /// Sets each cell `i` of an array.
    fn set_all(&mut self, array: ArrayId, value: &str) {
        let len = self.program.array(array).len;
        if len > 0 {
            self.line(format_args!("for (u64 i = 0; i < {len}; i++) {}", self.storage.store(array, "i", value)));
        }
    }

    /// An index, clamped to the array.
    fn index(&self, array: ArrayId, index: Value) -> String {
        let (last, ty) = (self.program.array(array).len as u64 - 1, self.program.values.ty(index));
        match self.program.values.constant(index) {
            Some(bits) => bits.min(last).to_string(),
            None => format!("op::min_u({}, {})", self.name(index), literal(ty, last.min(ty.mask()))),
        }
    }
}

/// The result, operation and operand of a sine or a cosine.
fn angle_of(inst: &Inst) -> Option<(Value, Op, Value)> {
    match inst {
        Inst::Apply { dst, op: op @ (Op::Sin | Op::Cos), args } => Some((*dst, *op, args[0])),
        _ => None,
    }
}
