//! `reduce` and `reduce_window`.

use super::Lowerer;
use super::combine::Reduction;
use super::index::{Coordinates, Index};
use super::iterate::Scalars;
use super::tensor::{TINY, Tensor, select};
use crate::error::Result;
use crate::hlo::{Region, Slide, TensorType};
use crate::limits;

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
