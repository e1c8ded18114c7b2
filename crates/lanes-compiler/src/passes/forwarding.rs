//! Store-to-load forwarding: a cell that was just stored or loaded is not loaded again.

use std::cell::RefCell;

use rustc_hash::FxHashMap;

use crate::ir::{ArrayId, Builder, Inst, Op, Program, Rewriter, Rule, Value, rewrite, walk};

/// So many instructions later, a value would have been spilled, and had better be loaded from its array.
const FARTHEST: usize = 256;

/// For each array, what its cells are known to hold, by their indices, and since when.
type Known = FxHashMap<ArrayId, FxHashMap<Value, (Value, usize)>>;

/// What is known in the current block.
#[derive(Default)]
struct Forward(RefCell<Known>);

pub fn forward_stores(program: &Program) -> Program {
    rewrite(program, &Forward::default())
}

/// What a load gives once the value has been stored: a narrow cell drops its high bits.
pub(super) fn as_loaded(builder: &mut Builder, array: ArrayId, value: Value) -> Value {
    let (bits, ty) = (8 * builder.array(array).cell.bytes(), builder.ty(value));
    let kept = (bits < 32).then(|| builder.constant(ty, (1 << bits) - 1));
    kept.map_or(value, |kept| builder.apply(Op::And, &[value, kept]))
}

impl Rule for Forward {
    fn rewrite(&self, rewriter: &mut Rewriter<Self>, inst: &Inst) -> bool {
        let (known, now) = (&mut *self.0.borrow_mut(), rewriter.builder.emitted());
        match *inst {
            Inst::Load { dst, array, index } if !rewriter.source.array(array).space.is_read_only() => {
                let (index, cells) = (rewriter.get(index), known.entry(array).or_default());
                let recent = cells.get(&index).filter(|(_, since)| now - since <= FARTHEST);
                let value = recent.map_or_else(|| rewriter.builder.load(array, index), |&(value, _)| value);
                cells.insert(index, (value, now));
                rewriter.bind(&[dst], &[value]);
            }
            Inst::Store { array, index, value } => {
                let (index, value, builder) = (rewriter.get(index), rewriter.get(value), &mut rewriter.builder);
                let (cells, last) = (known.entry(array).or_default(), builder.array(array).len as u64 - 1);
                let is_fixed = |index: Value| builder.bits_of(index).is_some_and(|at| at <= last);
                cells.retain(|&other, (_, since)| now - *since <= FARTHEST && is_fixed(other) && is_fixed(index));
                builder.store(array, index, value);
                cells.insert(index, (as_loaded(builder, array, value), now));
            }
            _ => {
                walk(std::slice::from_ref(inst), &mut |inner| {
                    inner.written().iter().for_each(|id| _ = known.remove(id))
                });
                return false;
            }
        }
        true
    }

    /// A block starts with what the one around it knows of the arrays that it does not change.
    fn rewrite_all(&self, rewriter: &mut Rewriter<Self>, insts: &[Inst]) {
        let mut inherited = Known::default();
        walk(insts, &mut |inst| {
            for id in inst.read() {
                if let (Some(cells), false) = (self.0.borrow().get(id), inherited.contains_key(id)) {
                    inherited.insert(*id, cells.clone());
                }
            }
        });
        let outer = self.0.replace(inherited);
        insts.iter().for_each(|inst| rewriter.inst(inst));
        self.0.replace(outer);
    }
}
