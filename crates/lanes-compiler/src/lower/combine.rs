//! The running value of a reduction.
//!
//! XLA combines in blocks. One long chain would be less exact than that, and a sum of halves would stop growing
//! altogether, so a long chain runs in a wider type and is rounded as it is given out.

use super::Lowerer;
use super::index::Index;
use super::iterate::Scalars;
use super::tensor::Tensor;
use crate::error::Result;
use crate::hlo::{Kind, Op, Region, ScalarOp};
use crate::scalar::{DType, Scalar, convert};

/// A longer sum is taken in doubles.
pub const LONG_SUM: usize = 256;
/// Any longer chain of narrow floats is taken in singles at least. This is the smallest of XLA's blocks.
const LONG_CHAIN: usize = 16;

pub struct Reduction<'a> {
    pub operands: &'a [Tensor],
    pub initial: Scalars,
    body: &'a Region<'a>,
    /// The only operand's type, and the wider one of the running value.
    widening: Option<(DType, DType)>,
}

impl Lowerer<'_> {
    /// The arguments are arrays, then an initial value for each. Up to `count` entries go into one result.
    pub fn reduction<'a>(&mut self, args: &'a [Tensor], body: &'a Region, count: usize) -> Result<Reduction<'a>> {
        let (operands, initial) = args.split_at(args.len() / 2);
        let (mut initial, own) = (self.read_each(initial, &Index::at(0))?, operands[0].ty.dtype);
        let is_long_sum = count > LONG_SUM && body.is_just("add");
        let wide = match own {
            DType::C64 if is_long_sum => Some(DType::C128),
            _ if is_long_sum && (own == DType::F32 || own.is_narrow_float()) => Some(DType::F64),
            _ if count > LONG_CHAIN && own.is_narrow_float() && operands.len() == 1 => {
                body.ops.iter().all(|op| self.suits_any_width(op)).then_some(DType::F32)
            }
            _ => None,
        };
        if let Some(wide) = wide {
            initial[0] = convert(&mut self.builder, initial[0], wide);
        }
        Ok(Reduction { operands, initial, body, widening: wide.map(|wide| (own, wide)) })
    }

    fn suits_any_width(&self, op: &Op) -> bool {
        matches!(*op.kind, Kind::Constant(_) | Kind::Elementwise(ScalarOp::Plain(_) | ScalarOp::Compare { .. }))
            && self.graph.types[op.results[0]].rank() == 0
    }

    /// The running value once it has taken in the entries at a position.
    pub fn combine(&mut self, reduction: &Reduction, running: &[Scalar], position: &Index) -> Result<Scalars> {
        let (body, args) = (reduction.body, [running, &self.read_each(reduction.operands, position)?].concat());
        let Some((own, wide)) = reduction.widening else { return self.call(body, &args) };
        let widened = |this: &mut Self, id| {
            let x = this.scalar(&this.get(id))?;
            Ok(if x.dtype() == own { convert(&mut this.builder, x, wide) } else { x })
        };
        let define = |this: &mut Self, id, x| this.bind(&[id], &[this.splat(&this.graph.types[id], x)]);
        body.params.iter().zip(args).for_each(|(&id, x)| define(self, id, x));
        for op in &body.ops {
            let Kind::Elementwise(scalar_op) = *op.kind else {
                self.op(op)?;
                continue;
            };
            let args = op.args.iter().map(|&id| widened(self, id)).collect::<Result<Scalars>>()?;
            let result = scalar_op.apply(&mut self.builder, &args)?;
            define(self, op.results[0], result);
        }
        Ok(vec![widened(self, body.returns[0])?])
    }

    /// A running value in the type of the results.
    pub fn rounded(&mut self, reduction: &Reduction, running: &[Scalar]) -> Scalars {
        match reduction.widening {
            Some((own, _)) => vec![convert(&mut self.builder, running[0], own)],
            None => running.to_vec(),
        }
    }
}
