//! Goes over the entries of a shape: unrolled where there are few, in loops where there are many.

use super::Lowerer;
use super::index::{Coordinates, Index, type_for};
use super::tensor::{TINY, Tensor};
use crate::error::Result;
use crate::hlo::TensorType;
use crate::ir::{ArrayId, Op, Value};
use crate::scalar::Scalar;

/// How many entries one operation may combine in straight-line code.
const UNROLLED_WORK: usize = 1 << 14;

pub type Scalars = Vec<Scalar>;
type FoldStep<'a, L> = dyn FnMut(&mut L, &[Index], Scalars) -> Result<Scalars> + 'a;
type Visit<'a, L, T> = dyn FnMut(&mut L, &[Index]) -> Result<T> + 'a;
type VisitLine<'a, L> = dyn FnMut(&mut L, &Index, usize) -> Result<()> + 'a;

pub fn parts(scalars: &[Scalar]) -> Vec<Value> {
    scalars.iter().flat_map(Scalar::parts).copied().collect()
}

/// Scalars with the dtypes of `like`, taken from the front of `parts`.
pub fn assemble(like: &[Scalar], mut parts: &[Value]) -> Scalars {
    let next = |scalar: &Scalar| {
        let own = parts.split_off(..scalar.parts().len()).expect("a value for each part");
        Scalar::new(scalar.dtype(), own)
    };
    like.iter().map(next).collect()
}

/// Where the entries of a new array go, in any order.
pub enum Sink {
    Values(Vec<Option<Scalar>>),
    Array(ArrayId),
}

impl Lowerer<'_> {
    /// Threads a state through the coordinates of a shape, in row-major order. As many trailing dimensions are
    /// unrolled as have at most `unrolled` entries together.
    pub fn fold(
        &mut self,
        shape: &[usize],
        unrolled: usize,
        init: Scalars,
        step: &mut FoldStep<Self>,
    ) -> Result<Scalars> {
        if shape.contains(&0) { Ok(init) } else { self.fold_from(&mut Coordinates::new(), shape, unrolled, init, step) }
    }

    pub fn for_each(&mut self, shape: &[usize], unrolled: usize, visit: &mut Visit<Self, ()>) -> Result<()> {
        self.fold(shape, unrolled, Vec::new(), &mut |this, at, none| visit(this, at).map(|()| none)).map(drop)
    }

    /// Visits each line along a dimension, given the position of its first entry and the distance between entries.
    pub fn for_each_line(
        &mut self,
        shape: &[usize],
        dimension: usize,
        unroll: bool,
        visit: &mut VisitLine<Self>,
    ) -> Result<()> {
        let (mut lines, stride) = (shape.to_vec(), shape[dimension + 1..].iter().product());
        lines[dimension] = 1;
        let unrolled = if unroll { usize::MAX } else { 1 };
        self.for_each(&lines, unrolled, &mut |this, first| visit(this, &Index::flatten(first, shape), stride))
    }

    fn fold_from(
        &mut self,
        outer: &mut Coordinates,
        shape: &[usize],
        unrolled: usize,
        init: Scalars,
        step: &mut FoldStep<Self>,
    ) -> Result<Scalars> {
        let Some((&size, inner)) = shape.split_first() else {
            self.spend(1)?;
            return step(self, outer, init);
        };
        let mut descend = |this: &mut Self, coordinate, state| {
            outer.push(coordinate);
            let state = this.fold_from(outer, inner, unrolled, state, step);
            outer.pop();
            state
        };
        if size == 1 || shape.iter().product::<usize>() <= unrolled {
            return (0..size).try_fold(init, |state, at| descend(self, Index::at(at), state));
        }
        let ty = type_for(size);
        let [zero, one, end] = [0, 1, size as u64].map(|number| self.builder.constant(ty, number));
        let first = [parts(&init), vec![zero]].concat();
        let params = self.builder.fresh_like(&first);
        let counter = params[params.len() - 1];
        self.open(Vec::new(), true);
        let state = descend(self, Index::of(&self.builder, counter, size - 1), assemble(&init, &params))?;
        let next = self.builder.apply(Op::Add, &[counter, one]);
        let (enter, again) = (self.builder.bool(true), self.builder.apply(Op::Lt, &[next, end]));
        let body = self.close([parts(&state), vec![next]].concat());
        Ok(assemble(&init, &self.builder.repeat(enter, first, params, body, again)))
    }

    /// How many entries to unroll, when each combines `work` others. Results are dissolved if that is all of them.
    pub fn unrolling(&self, len: usize, work: usize) -> usize {
        let affordable = UNROLLED_WORK / work.max(1);
        if len <= self.dissolved.min(affordable).max(4) { len } else { TINY.min(affordable / 16) }
    }

    /// How many of the entries that go into one result to unroll.
    pub fn unrolled_inside(&self, count: usize) -> usize {
        if count <= self.dissolved { count } else { TINY }
    }

    pub fn sinks(&mut self, types: &[&TensorType], dissolve: bool) -> Result<Vec<Sink>> {
        let sink = |ty: &&TensorType| {
            Ok(if dissolve { Sink::Values(vec![None; ty.len()]) } else { Sink::Array(self.local(ty)?) })
        };
        types.iter().map(sink).collect()
    }

    pub fn put(&mut self, sinks: &mut [Sink], position: &Index, values: &[Scalar]) {
        for (sink, &value) in sinks.iter_mut().zip(values) {
            match sink {
                Sink::Values(entries) => entries[position.fixed().expect("all was unrolled")] = Some(value),
                Sink::Array(array) => {
                    let at = position.value(&mut self.builder);
                    value.store(&mut self.builder, *array, at);
                }
            }
        }
    }

    pub fn filled(&mut self, types: &[&TensorType], sinks: Vec<Sink>) -> Vec<Tensor> {
        let tensor = |(ty, sink): (&&TensorType, Sink)| match sink {
            Sink::Values(entries) => self.values(ty, entries.into_iter().map(|x| x.expect("all were put")).collect()),
            Sink::Array(array) => self.seal(array, ty),
        };
        types.iter().zip(sinks).map(tensor).collect()
    }

    /// Computes arrays of one shape now, entry by entry.
    pub fn tabulate(
        &mut self,
        types: &[&TensorType],
        work: usize,
        entry: &mut Visit<Self, Scalars>,
    ) -> Result<Vec<Tensor>> {
        let (shape, len) = (&types[0].shape, types[0].len());
        let unrolled = self.unrolling(len, work);
        let mut sinks = self.sinks(types, unrolled == len)?;
        self.for_each(shape, unrolled, &mut |this, coordinates| {
            let values = entry(this, coordinates)?;
            this.put(&mut sinks, &Index::flatten(coordinates, shape), &values);
            Ok(())
        })?;
        Ok(self.filled(types, sinks))
    }
}
