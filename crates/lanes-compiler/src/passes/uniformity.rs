//! Finds the values that are the same in all lanes that run together.

use super::graph::Graph;
use crate::ir::{Inst, Loop, Program, Value, walk};

/// A uniform value can live in one scalar. That includes the counter of a loop that all lanes leave together.
pub struct Uniformity(Vec<bool>);

impl Uniformity {
    pub fn of(program: &Program) -> Self {
        // An edge means "makes vary".
        let mut graph = Graph::new(program.values.len());
        let source = graph.add_node();
        walk(&program.body, &mut |inst| {
            let mut pair = |from: &[Value], to: &[Value]| {
                from.iter().zip(to).for_each(|(from, to)| graph.link(from.index(), to.index()));
            };
            match inst {
                Inst::Apply { dst, args, .. } => args.iter().for_each(|arg| graph.link(arg.index(), dst.index())),
                Inst::Load { dst, array, index } => {
                    let shared = program.array(*array).space.is_shared();
                    graph.link(if shared { index.index() } else { source }, dst.index());
                }
                Inst::Switch(switch) => {
                    switch.arms.iter().for_each(|arm| pair(&arm.yields, &switch.results));
                    switch.results.iter().for_each(|result| graph.link(switch.selector.index(), result.index()));
                }
                Inst::Loop(repeat) => {
                    pair(&repeat.init, &repeat.params);
                    pair(&repeat.body.yields, &repeat.params);
                    pair(&repeat.params, &repeat.results);
                    for param in &repeat.params {
                        graph.link(repeat.enter.index(), param.index());
                        graph.link(repeat.again.index(), param.index());
                    }
                }
                Inst::ForEach(each) => {
                    pair(&each.init, &each.params);
                    pair(&each.body.yields, &each.params);
                    pair(&each.params, &each.results);
                }
                Inst::Store { .. } | Inst::Fill { .. } | Inst::Copy { .. } | Inst::Invoke(_) => {}
            }
        });
        Self(graph.reach(source))
    }

    pub fn varies(&self, value: Value) -> bool {
        self.0[value.index()]
    }

    /// Whether lanes may take different numbers of steps.
    pub fn diverges(&self, repeat: &Loop) -> bool {
        self.varies(repeat.enter) || self.varies(repeat.again)
    }
}
