//! Orders a block so that its arithmetic falls into few, long kernels.

use lanes_compiler::ir::{Inst, Value};
use lanes_compiler::passes::Uniformity;
use rustc_hash::FxHashSet;

/// A longer kernel's machine code would fall out of the CPU's cache of decoded instructions.
const MAX_KERNEL: usize = 600;

pub(super) enum Item<'a> {
    /// A scalar operation or a memory access.
    Single(&'a Inst),
    /// Arithmetic, perhaps none, whose kernel also prepares what comes next.
    Fused(Vec<&'a Inst>, Next<'a>),
}

#[derive(Clone, Copy)]
pub(super) enum Next<'a> {
    Nothing,
    Control(&'a Inst),
    EndOfBlock,
}

/// The kernel being gathered, and the accesses that must wait for it. Any other access runs ahead of it.
#[derive(Default)]
struct Pending<'a> {
    fused: Vec<&'a Inst>,
    computed: FxHashSet<Value>,
    waiting: Vec<&'a Inst>,
    loaded: FxHashSet<Value>,
    /// Arrays that a waiting access touches, by id.
    touched: FxHashSet<usize>,
}

impl<'a> Pending<'a> {
    fn flush(&mut self, items: &mut Vec<Item<'a>>, next: Next<'a>) {
        let Self { mut fused, waiting, .. } = std::mem::take(self);
        if !waiting.is_empty() {
            items.push(Item::Fused(std::mem::take(&mut fused), Next::Nothing));
            items.extend(waiting.into_iter().map(Item::Single));
        }
        items.push(Item::Fused(fused, next));
    }
}

pub(super) fn schedule<'a>(insts: &'a [Inst], uniformity: &Uniformity) -> Vec<Item<'a>> {
    let (mut items, mut pending) = (Vec::new(), Pending::default());
    for inst in insts {
        let (mut needs_kernel, mut needs_load) = (false, false);
        inst.for_each_use(|value| {
            needs_kernel |= pending.computed.contains(&value);
            needs_load |= pending.loaded.contains(&value);
        });
        match inst {
            Inst::Switch(_) | Inst::Loop(_) => pending.flush(&mut items, Next::Control(inst)),
            Inst::Apply { dst, .. } | Inst::Load { dst, .. } if !uniformity.varies(*dst) => {
                items.push(Item::Single(inst))
            }
            Inst::Apply { dst, .. } => {
                if needs_load || pending.fused.len() == MAX_KERNEL {
                    pending.flush(&mut items, Next::Nothing);
                }
                pending.fused.push(inst);
                pending.computed.insert(*dst);
            }
            _ => {
                let arrays = || inst.read().into_iter().chain(inst.written()).map(|id| id.0);
                if needs_kernel || needs_load || arrays().any(|id| pending.touched.contains(&id)) {
                    pending.waiting.push(inst);
                    pending.loaded.extend(inst.defs());
                    pending.touched.extend(arrays());
                } else {
                    items.push(Item::Single(inst));
                }
            }
        }
    }
    pending.flush(&mut items, Next::EndOfBlock);
    items
}
