//! Array contraction: a local of which each step of one loop uses a row of its own, and nothing else any, becomes
//! that one row.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Indices;
use super::rows::{footprint, within_row};
use crate::ir::{ArrayId, ForEach, Inst, Order, Program, Rewriter, Rule, Space, Value, rewrite, walk};

struct Contract<'a> {
    indices: Indices<'a>,
    /// Each array's loop, the outermost that will do.
    loops: FxHashMap<ArrayId, &'a ForEach>,
    counters: FxHashSet<Value>,
}

pub fn contract_arrays(program: Program) -> Program {
    let (indices, mut accesses, mut loops) =
        (Indices::of(&program), vec![0; program.arrays.len()], FxHashMap::default());
    walk(&program.body, &mut |inst| inst.arrays().for_each(|id| accesses[id.0] += 1));
    walk(&program.body, &mut |inst| {
        let Inst::ForEach(each) = inst else { return };
        for (id, touch) in footprint(&program, &indices, inst) {
            if touch.by_rows && touch.accesses == accesses[id.0] && program.array(id).space == Space::Local {
                loops.entry(id).or_insert(&**each);
            }
        }
    });
    if loops.is_empty() {
        return program;
    }
    let rule = Contract { indices, counters: loops.values().map(|each| each.counter).collect(), loops };
    let mut contracted = rewrite(&program, &rule);
    rule.loops.iter().for_each(|(id, each)| contracted.arrays[id.0].len /= each.count);
    contracted
}

impl Contract<'_> {
    fn index(&self, rewriter: &mut Rewriter<Self>, array: ArrayId, index: Value) -> Option<Value> {
        let (source, each) = (rewriter.source, self.loops.get(&array)?);
        let form = within_row(&self.indices, source.array(array).len, each, index).expect("the loop keeps to rows");
        Some(form.value(rewriter, source.values.ty(index)))
    }
}

impl Rule for Contract<'_> {
    fn rewrite(&self, rewriter: &mut Rewriter<Self>, inst: &Inst) -> bool {
        match *inst {
            Inst::Load { dst, array, index } => {
                let Some(index) = self.index(rewriter, array, index) else { return false };
                let loaded = rewriter.builder.load(array, index);
                rewriter.bind(&[dst], &[loaded]);
            }
            Inst::Store { array, index, value } => {
                let Some(index) = self.index(rewriter, array, index) else { return false };
                let value = rewriter.get(value);
                rewriter.builder.store(array, index, value);
            }
            // Its steps now share their cells.
            Inst::ForEach(ref each) if self.counters.contains(&each.counter) => {
                let (init, ty) = (rewriter.get_all(&each.init), rewriter.source.values.ty(each.counter));
                let first = rewriter.builder.int(ty, 0);
                let results = rewriter.steps_from(each, Order::Ascending, first, each.count, init);
                rewriter.bind(&each.results, &results);
            }
            _ => return false,
        }
        true
    }
}
