//! Fuses a product into the one sum or difference that uses it.

use crate::ir::{Inst, Op, Program, Rewriter, Rule, Value, rewrite, walk};

/// For each value that may be fused away, its factors.
struct Products(Vec<Option<[Value; 2]>>);

/// A product with a second use stays, so that `p - p` and `p - (p + q)` see one `p`.
pub(super) fn fuse_multiply_adds(program: &Program) -> Program {
    let mut uses = vec![0_usize; program.values.len()];
    walk(&program.body, &mut |inst| inst.for_each_use(|value| uses[value.index()] += 1));
    let mut products = vec![None; program.values.len()];
    find_products(program, &program.body, &uses, &mut products);
    rewrite(program, &Products(products))
}

/// Takes only products whose sum is in the same block: one from outside a loop is cheaper where it is.
fn find_products(program: &Program, insts: &[Inst], uses: &[usize], products: &mut [Option<[Value; 2]>]) {
    let mut here = rustc_hash::FxHashMap::default();
    for inst in insts {
        match inst {
            Inst::Apply { dst, op: Op::Mul, args } if program.values.ty(*dst).is_float() && uses[dst.index()] == 1 => {
                here.insert(*dst, [args[0], args[1]]);
            }
            Inst::Apply { op: Op::Add | Op::Sub, args, .. } => {
                args.iter().for_each(|arg| products[arg.index()] = here.get(arg).copied());
            }
            _ => inst.blocks().iter().for_each(|block| find_products(program, &block.insts, uses, products)),
        }
    }
}

impl Rule for Products {
    fn rewrite(&self, rewriter: &mut Rewriter<Self>, inst: &Inst) -> bool {
        let Inst::Apply { dst, op: op @ (Op::Add | Op::Sub), args } = inst else { return false };
        let Some((side, [a, b])) = (0..2).find_map(|side| Some((side, self.0[args[side].index()]?))) else {
            return false;
        };
        let mut terms = [a, b, args[1 - side]].map(|value| rewriter.get(value));
        if *op == Op::Sub {
            let negated = if side == 0 { 2 } else { 1 };
            terms[negated] = rewriter.builder.apply(Op::Neg, &[terms[negated]]);
        }
        let fused = rewriter.builder.apply(Op::Fma, &terms);
        rewriter.bind(&[*dst], &[fused]);
        true
    }
}
