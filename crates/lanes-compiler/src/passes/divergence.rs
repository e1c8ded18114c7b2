//! Divergence analysis for a pack: which values and arrays differ between its lanes, and which stores need a mask.
//!
//! Unlike a tile's, a pack's lanes enter a loop together and never change. So the counter of a loop that they leave one
//! by one is the same in all that are still there, and only the loop's results differ.

use super::graph::Graph;
use crate::ir::{ArrayId, Inst, Op, Program, Space, Value};

pub struct Divergence {
    /// For the values, then for the arrays, and then for whether each array's stores need masks.
    varying: Vec<bool>,
    first_array: usize,
    homes: Vec<usize>,
    has_words: Vec<bool>,
}

struct Linker<'a> {
    /// An edge means "makes vary".
    graph: Graph,
    first_array: usize,
    source: usize,
    homes: &'a [usize],
    /// For each open block, what decides whether a lane is in it.
    deciders: Vec<Vec<Value>>,
    has_words: Vec<bool>,
}

impl Divergence {
    pub fn of(program: &Program) -> Self {
        let (first_array, homes) = (program.values.len(), homes(program));
        let mut graph = Graph::new(first_array + 2 * program.arrays.len());
        let source = graph.add_node();
        for (id, array) in program.arrays.iter().enumerate() {
            if !matches!(array.space, Space::Shared(_) | Space::Table(_) | Space::Local) {
                graph.link(source, first_array + id);
            }
        }
        let mut linker = Linker {
            graph,
            first_array,
            source,
            homes: &homes,
            deciders: Vec::new(),
            has_words: vec![false; homes.len()],
        };
        linker.insts(program, &program.body);
        Self { varying: linker.graph.reach(source), first_array, has_words: linker.has_words, homes }
    }

    pub fn varies(&self, value: Value) -> bool {
        self.varying[value.index()]
    }

    pub fn array_varies(&self, array: ArrayId) -> bool {
        self.varying[self.first_array + array.0]
    }

    /// If not, one cell of each entry serves the whole pack.
    pub fn has_lanes(&self, array: ArrayId) -> bool {
        self.array_varies(array) || self.has_words[array.0]
    }

    pub fn has_masked_stores(&self, array: ArrayId) -> bool {
        self.varying[self.first_array + self.homes.len() + array.0]
    }

    /// Whether lanes may take different arms, or different numbers of steps.
    pub fn splits(&self, inst: &Inst) -> bool {
        deciders(inst).into_iter().any(|value| self.varies(value))
    }

    /// Whether an array's contents matter outside the block at this depth that stores to it. If not, the lanes that
    /// stay out of the block may be overwritten.
    pub fn outlives(&self, array: ArrayId, depth: usize) -> bool {
        self.homes[array.0] < depth
    }
}

fn deciders(inst: &Inst) -> Vec<Value> {
    match inst {
        Inst::Switch(switch) => vec![switch.selector],
        Inst::Loop(repeat) => vec![repeat.enter, repeat.again],
        _ => Vec::new(),
    }
}

/// For each array, the depth of the innermost block that holds all its accesses. That of an operand or a result is 0.
fn homes(program: &Program) -> Vec<usize> {
    /// `open` has the time at which each open block began, and `found` each array's first time and its home so far.
    fn follow(insts: &[Inst], time: &mut usize, open: &mut Vec<usize>, found: &mut [Option<(usize, usize)>]) {
        for inst in insts {
            for id in inst.arrays() {
                let (first, home) = found[id.0].get_or_insert((*time, open.len()));
                *home = open.partition_point(|began| began <= first).min(*home);
            }
            for block in inst.blocks() {
                *time += 1;
                open.push(*time);
                follow(&block.insts, time, open, found);
                open.pop();
            }
        }
    }
    let mut found = vec![None; program.arrays.len()];
    follow(&program.body, &mut 0, &mut Vec::new(), &mut found);
    let local = program.arrays.iter().zip(found).map(|(array, found)| found.filter(|_| array.space == Space::Local));
    local.map(|found| found.map_or(0, |(_, home)| home)).collect()
}

impl Linker<'_> {
    fn insts(&mut self, program: &Program, insts: &[Inst]) {
        for inst in insts {
            match inst {
                Inst::Switch(switch) => switch.arms.iter().for_each(|arm| self.pair(&arm.yields, &switch.results)),
                Inst::Loop(repeat) => self.state([&repeat.init, &repeat.body.yields], &repeat.params, &repeat.results),
                Inst::ForEach(each) => self.state([&each.init, &each.body.yields], &each.params, &each.results),
                Inst::Apply { op: Op::AnyLane, .. } => {}
                // A routine runs for each lane by itself.
                Inst::Invoke(_) => {
                    for id in inst.arrays().filter(|&id| program.array(id).space == Space::Local) {
                        self.graph.link(self.source, self.first_array + id.0);
                    }
                }
                _ => self.simple(program, inst),
            }
            if !inst.blocks().is_empty() {
                let deciders = deciders(inst);
                for result in inst.defs() {
                    deciders.iter().for_each(|decider| self.graph.link(decider.index(), result.index()));
                }
                self.deciders.push(deciders);
                inst.blocks().iter().for_each(|block| self.insts(program, &block.insts));
                self.deciders.pop();
            }
        }
    }

    fn simple(&mut self, program: &Program, inst: &Inst) {
        let written = inst.written().first();
        let made = written.map_or_else(|| inst.defs()[0].index(), |id| self.first_array + id.0);
        inst.for_each_use(|value| self.graph.link(value.index(), made));
        inst.read().iter().for_each(|id| self.graph.link(self.first_array + id.0, made));
        if let Some(id) = written {
            let masked = made + self.homes.len();
            self.deciders[self.homes[id.0]..].iter().flatten().for_each(|it| self.graph.link(it.index(), masked));
            self.graph.link(masked, made);
        }
        if let Inst::Load { dst: moved, array, .. } | Inst::Store { array, value: moved, .. } = *inst
            && program.array(array).cells_in(program.values.ty(moved)) > 1
        {
            self.has_words[array.0] = true;
            self.graph.link(self.source, made);
        }
    }

    fn state(&mut self, sources: [&[Value]; 2], params: &[Value], results: &[Value]) {
        sources.into_iter().for_each(|values| self.pair(values, params));
        self.pair(params, results);
    }

    fn pair(&mut self, from: &[Value], to: &[Value]) {
        from.iter().zip(to).for_each(|(from, to)| self.graph.link(from.index(), to.index()));
    }
}
