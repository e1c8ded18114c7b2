//! Operations that combine many entries into each entry of their result.

use std::rc::Rc;

use super::Lowerer;
use super::combine::{LONG_SUM, Reduction};
use super::index::{Coordinates, Index};
use super::iterate::Scalars;
use super::tensor::{TINY, Tensor, select};
use crate::error::Result;
use crate::hlo::{Convolution, Dot, Region, ScalarOp, Slide, TensorType};
use crate::ir::Value;
use crate::limits;
use crate::scalar::{DType, Scalar, convert};

/// Two factors, and whether their product counts; `None` if it never does.
type Factors<'a, L> = dyn Fn(&mut L, &[Index]) -> Result<Option<(Value, [Scalar; 2])>> + 'a;

impl Lowerer<'_> {
    pub fn reduce(
        &mut self,
        types: &[&TensorType],
        reduced: &[usize],
        args: &[Tensor],
        body: &Region,
    ) -> Result<Vec<Tensor>> {
        let shape = &args[0].ty.shape;
        let extents: Vec<_> = reduced.iter().map(|&d| shape[d]).collect();
        let count = extents.iter().product();
        let reduction = &self.reduction(args, body, count)?;
        self.tabulate(types, count, &mut |this, kept| {
            let step = &mut |this: &mut Self, within: &[Index], state: Scalars| {
                let mut coordinates: Coordinates = kept.into();
                reduced.iter().zip(within).for_each(|(&d, at)| coordinates.insert(d, at.clone()));
                this.combine(reduction, &state, &Index::flatten(&coordinates, shape))
            };
            let state = this.fold(&extents, this.unrolled_inside(count), reduction.initial.clone(), step)?;
            Ok(this.rounded(reduction, &state))
        })
    }

    /// How many of the entries that go into one result to unroll.
    fn unrolled_inside(&self, count: usize) -> usize {
        if count <= self.dissolved { count } else { TINY }
    }

    pub fn reduce_window(
        &mut self,
        types: &[&TensorType],
        slides: &[Slide],
        args: &[Tensor],
        body: &Region,
    ) -> Result<Vec<Tensor>> {
        let shape = &args[0].ty.shape;
        let window: Vec<_> = slides.iter().map(|slide| slide.size).collect();
        let count = window.iter().fold(1_usize, |count, &size| count.saturating_mul(size));
        let reduction = &self.reduction(args, body, count)?;
        if let Some((dimension, backwards)) = cumulation(slides, shape).filter(|_| types[0].shape == *shape) {
            return self.cumulate(types, dimension, backwards, reduction);
        }
        if count > limits::ARRAY_VALUES {
            return Err(crate::Error::unsupported(format!("its window has over {} entries", limits::ARRAY_VALUES)));
        }
        self.prepare_to_reread(reduction.operands)?;
        self.tabulate(types, count, &mut |this, position| {
            let step = &mut |this: &mut Self, within: &[Index], state: Scalars| {
                let Some((meets, at)) = Index::in_window(&mut this.builder, slides, position, within, shape) else {
                    return Ok(state);
                };
                let next = this.combine(reduction, &state, &Index::flatten(&at, shape))?;
                Ok(next.into_iter().zip(state).map(|(next, old)| select(&mut this.builder, meets, next, old)).collect())
            };
            let state = this.fold(&window, this.unrolled_inside(count), reduction.initial.clone(), step)?;
            Ok(this.rounded(reduction, &state))
        })
    }

    fn cumulate(
        &mut self,
        types: &[&TensorType],
        dimension: usize,
        backwards: bool,
        reduction: &Reduction,
    ) -> Result<Vec<Tensor>> {
        let (shape, len) = (&types[0].shape, types[0].len());
        let (size, dissolve) = (shape[dimension], len <= self.dissolved);
        let mut sinks = self.sinks(types, dissolve)?;
        self.for_each_line(shape, dimension, dissolve, &mut |this, first, stride| {
            let unrolled = if dissolve { size } else { TINY };
            let step = &mut |this: &mut Self, along: &[Index], state: Scalars| {
                let along = if backwards { along[0].reversed(&mut this.builder, size) } else { along[0].clone() };
                let position = first.clone().plus(&along, stride);
                let state = this.combine(reduction, &state, &position)?;
                let entries = this.rounded(reduction, &state);
                this.put(&mut sinks, &position, &entries);
                Ok(state)
            };
            this.fold(&[size], unrolled, reduction.initial.clone(), step).map(drop)
        })?;
        Ok(self.filled(types, sinks))
    }

    pub fn dot(&mut self, ty: &TensorType, dot: &Dot, args: &[Tensor]) -> Result<Tensor> {
        let (operands, dot, dtype) = ([args[0].clone(), args[1].clone()], dot.clone(), ty.dtype);
        let (count, whole) = (dot.contracted.iter().product::<usize>(), [&ty.shape[..], &dot.contracted].concat());
        let entry = move |this: &mut Lowerer, position: &[Index]| {
            this.sum_of_products(dtype, &operands, &dot.contracted, &|this, within| {
                let coordinates = [position, within].concat();
                let mut factor = |side: usize| {
                    let at = Index::through(&mut this.builder, &dot.axes[side], &coordinates, &whole);
                    this.read_at(&operands[side], &at)
                };
                let factors = [factor(0)?, factor(1)?];
                Ok(Some((this.builder.bool(true), factors)))
            })
        };
        // An outer product is often the cotangent of a large matrix, and goes straight to a sum.
        if count == 1 {
            let shape = ty.shape.clone();
            let flat = move |this: &mut Lowerer, position: &Index| {
                let coordinates = position.coordinates(&mut this.builder, &shape);
                entry(this, &coordinates)
            };
            return self.derive(ty, args, Rc::new(flat));
        }
        for operand in args.iter().filter(|operand| operand.len() / count.max(1) < ty.len()) {
            self.prepare_to_reread(std::slice::from_ref(operand))?;
        }
        Ok(self.tabulate(&[ty], count, &mut |this, position| Ok(vec![entry(this, position)?]))?.remove(0))
    }

    pub fn convolution(&mut self, ty: &TensorType, convolution: &Convolution, args: &[Tensor]) -> Result<Tensor> {
        let Convolution { input, kernel, output, slides, feature_groups } = convolution;
        let ordered = |layout: &[usize], shape: &[usize]| layout.iter().map(|&d| shape[d]).collect::<Vec<_>>();
        let (input_shape, kernel_shape) = (ordered(input, &args[0].ty.shape), ordered(kernel, &args[1].ty.shape));
        let read = |this: &mut Self, operand: &Tensor, layout: &[usize], ordered: &[Index]| {
            let mut coordinates = ordered.to_vec();
            layout.iter().zip(ordered).for_each(|(&d, at)| coordinates[d] = at.clone());
            this.read_at(operand, &coordinates)
        };
        self.prepare_to_reread(args)?;
        let entry = &mut |this: &mut Self, position: &[Index]| {
            let position: Vec<_> = output.iter().map(|&d| position[d].clone()).collect();
            let (group, _) = position[1].div_rem(&mut this.builder, kernel_shape[0] / feature_groups);
            let sum = this.sum_of_products(ty.dtype, args, &kernel_shape[1..], &|this, within| {
                let found =
                    Index::in_window(&mut this.builder, slides, &position[2..], &within[1..], &input_shape[2..]);
                let Some((meets, space)) = found else { return Ok(None) };
                let feature = within[0].clone().plus(&group, kernel_shape[1]);
                let x = read(this, &args[0], input, &[&[position[0].clone(), feature], &space[..]].concat())?;
                Ok(Some((meets, [x, read(this, &args[1], kernel, &[&position[1..2], within].concat())?])))
            })?;
            Ok(vec![sum])
        };
        Ok(self.tabulate(&[ty], kernel_shape[1..].iter().product(), entry)?.remove(0))
    }

    fn sum_of_products(
        &mut self,
        dtype: DType,
        operands: &[Tensor],
        extents: &[usize],
        factors: &Factors<Self>,
    ) -> Result<Scalar> {
        let count: usize = extents.iter().product();
        let widen = |widest: DType, other: DType| {
            if other.kind() == widest.kind() && other.bits() > widest.bits() { other } else { widest }
        };
        let least: &[DType] = if count > LONG_SUM { &[DType::F64, DType::C128] } else { &[DType::F32] };
        let wide = operands.iter().map(|operand| operand.ty.dtype).chain(least.iter().copied()).fold(dtype, widen);
        let (add, multiply) = (ScalarOp::named("add"), ScalarOp::named("multiply"));
        let zero = Scalar::zero(&mut self.builder, wide);
        let sum = self.fold(extents, self.unrolled_inside(count), vec![zero], &mut |this, within, sum| {
            let Some((counts, factors)) = factors(this, within)? else { return Ok(sum) };
            let builder = &mut this.builder;
            let factors = factors.map(|factor| convert(builder, factor, wide));
            let product = multiply.apply(builder, &factors)?;
            let next = if sum[0] == zero { product } else { add.apply(builder, &[sum[0], product])? };
            Ok(vec![select(builder, counts, next, sum[0])])
        })?;
        Ok(convert(&mut self.builder, sum[0], dtype))
    }
}

/// JAX spells a cumulative sum as a window that covers a whole dimension and starts or ends in padding. Gives that
/// dimension, and whether the sum runs backwards.
fn cumulation(slides: &[Slide], shape: &[usize]) -> Option<(usize, bool)> {
    let still = Slide { low: 0, dilation: 1, size: 1, stride: 1, window_dilation: 1 };
    let mut moving = slides.iter().enumerate().filter(|(_, slide)| **slide != still);
    let (dimension, &slide) = moving.next().filter(|_| moving.next().is_none())?;
    let size = shape[dimension];
    let backwards = slide.low == 0;
    (slide == Slide { size, low: if backwards { 0 } else { size as i64 - 1 }, ..still })
        .then_some((dimension, backwards))
}
