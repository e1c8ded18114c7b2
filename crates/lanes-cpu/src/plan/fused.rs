//! Plans a run of arithmetic as a kernel, with the moves that the step after it needs.

use lanes_compiler::ir::{Inst, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::planner::{Planner, append};
use super::schedule::Handover;
use super::{Kernel, Node, NodeKind, Place, ScalarOp, Step};

impl Planner<'_> {
    pub fn fused(
        &mut self,
        ops: &[&Inst],
        handover: &Handover,
        dying: &[Value],
        outlives: impl Fn(Value) -> bool,
        steps: &mut Vec<Step>,
    ) {
        let mut draft = Draft::default();
        for inst in ops {
            let Inst::Apply { dst, op, args } = inst else { unreachable!("only arithmetic is fused") };
            let args = args.iter().map(|&arg| draft.node(self, arg)).collect();
            draft.nodes.insert(*dst, draft.kernel.nodes.len());
            draft.kernel.nodes.push(Node { ty: self.program.values.ty(*dst), kind: NodeKind::Apply(*op, args) });
        }
        draft.kernel.mask = handover.mask.map(|value| draft.node(self, value));
        // Sources first, since a row that dies here may be given to a result.
        let source = |&(from, _): &(Value, Value)| self.places[from.index()];
        let sources: Vec<_> = handover.moves.iter().map(source).collect();
        self.release(dying);
        let mut scalar_moves = Vec::new();
        for (&(from, to), source) in handover.moves.iter().zip(sources) {
            match (self.place_or_allocate(to), source) {
                (place, Some(source)) if place == source => {}
                (Place::Row(row), _) => {
                    let node = draft.node(self, from);
                    draft.kernel.outputs.push((node, row));
                }
                (Place::Scalar(offset), Some(source)) => scalar_moves.push((offset, source)),
                _ => unreachable!("only a uniform value moves to a scalar"),
            }
        }
        for &dst in ops.iter().flat_map(|inst| inst.defs()).filter(|&&dst| outlives(dst)) {
            draft.kernel.outputs.push((draft.nodes[&dst], self.new_row(dst)));
        }
        if !draft.kernel.outputs.is_empty() || draft.kernel.mask.is_some() {
            steps.push(Step::Kernel { index: self.kernels.len(), price: draft.kernel.price() });
            self.kernels.push(draft.kernel);
        }
        if !scalar_moves.is_empty() {
            append(steps, self.assign_at_once(scalar_moves));
        }
    }

    /// Saves first each source that an earlier move overwrites.
    fn assign_at_once(&mut self, mut moves: Vec<(usize, Place)>) -> Step {
        let (mut saves, mut written) = (Vec::new(), FxHashSet::default());
        for (to, from) in &mut moves {
            if written.contains(from) {
                let spare = self.new_scalars(1);
                saves.push((spare, std::mem::replace(from, Place::Scalar(spare))));
            }
            written.insert(Place::Scalar(*to));
        }
        Step::Scalars(
            saves.into_iter().chain(moves).map(|(to, from)| ScalarOp::copy(to, self.scalar_offset(from))).collect(),
        )
    }
}

#[derive(Default)]
struct Draft {
    kernel: Kernel,
    nodes: FxHashMap<Value, usize>,
}

impl Draft {
    fn node(&mut self, planner: &Planner, value: Value) -> usize {
        *self.nodes.entry(value).or_insert_with(|| {
            self.kernel
                .nodes
                .push(Node { ty: planner.program.values.ty(value), kind: NodeKind::Read(planner.place(value)) });
            self.kernel.nodes.len() - 1
        })
    }
}
