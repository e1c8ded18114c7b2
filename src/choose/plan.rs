//! Checks the shapes of a call and folds its broadcasts into strides. Nothing here depends on the device.

use xla_ffi::{Error, Result, ensure};

/// The step from one item to the next along each of [`Plan::dims`]; 0 where an operand is broadcast.
pub type Strides = Vec<usize>;

/// Where the choices lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choices {
    /// One buffer each. Holds each choice's position in [`Plan::layouts`].
    Listed(Vec<usize>),
    /// `stride` items apart in one buffer, all with the only layout.
    Stacked { count: usize, stride: usize },
}

/// The loop nest of one call. Every offset that it yields lies inside the buffer that it was made for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The dense result's dimensions, without ones, and merged wherever every operand allows.
    pub dims: Vec<usize>,
    pub index: Strides,
    /// The distinct strides of the choices. There are few even when there are thousands of choices.
    pub layouts: Vec<Strides>,
    pub choices: Choices,
}

impl Plan {
    /// Plans a call with one buffer for each choice.
    pub fn listed<'a>(
        index: &[usize],
        choices: impl IntoIterator<Item = &'a [usize]>,
        result: &[usize],
    ) -> Result<Self> {
        let (mut shapes, mut layouts, mut layout_of) = (Vec::new(), Vec::new(), Vec::new());
        for (position, dims) in choices.into_iter().enumerate() {
            let known = shapes.iter().position(|&shape| shape == dims);
            layout_of.push(known.unwrap_or(shapes.len()));
            if known.is_none() {
                let strides = broadcast(dims, &dense_strides(dims), result);
                layouts.push(strides.ok_or_else(|| mismatch(&format!("choices[{position}]"), dims, result))?);
                shapes.push(dims);
            }
        }
        let rank = shapes.iter().map(|dims| dims.len()).max().unwrap_or(0);
        Self::new(index, layouts, Choices::Listed(layout_of), rank, result)
    }

    /// Plans a call whose choices are the slices of one buffer along `axis`, which must be one of its axes.
    pub fn stacked(index: &[usize], stack: &[usize], axis: usize, result: &[usize]) -> Result<Self> {
        let (mut dims, mut strides) = (stack.to_vec(), dense_strides(stack));
        let choices = Choices::Stacked { count: dims.remove(axis), stride: strides.remove(axis) };
        let layout = broadcast(&dims, &strides, result).ok_or_else(|| mismatch("each choice", &dims, result))?;
        Self::new(index, vec![layout], choices, dims.len(), result)
    }

    fn new(
        index: &[usize],
        layouts: Vec<Strides>,
        choices: Choices,
        choice_rank: usize,
        result: &[usize],
    ) -> Result<Self> {
        let strides =
            broadcast(index, &dense_strides(index), result).ok_or_else(|| mismatch("index", index, result))?;
        let mut plan = Self { dims: result.to_vec(), index: strides, layouts, choices };
        ensure!(plan.count() > 0, "expected at least one choice");
        let is_used = |axis: usize| plan.layouts.iter().chain([&plan.index]).any(|strides| strides[axis] != 0);
        let is_tight = index.len().max(choice_rank) == result.len()
            && (result.contains(&0) || (0..result.len()).all(|axis| result[axis] == 1 || is_used(axis)));
        ensure!(is_tight, "out has shape {result:?}, which is larger than the operands broadcast together");
        plan.merge_axes();
        Ok(plan)
    }

    /// How many choices there are.
    pub fn count(&self) -> usize {
        match &self.choices {
            Choices::Listed(layout_of) => layout_of.len(),
            Choices::Stacked { count, .. } => *count,
        }
    }

    /// The length of the last axis, if one index picks all of it and it is dense in every choice, like a pixel's
    /// channels.
    pub fn tuple_len(&self) -> Option<usize> {
        let &len = self.dims.last()?;
        let dense = self.layouts.iter().all(|strides| strides.last() == Some(&1));
        (dense && self.index.last() == Some(&0)).then_some(len)
    }

    /// Makes each run of [`Self::tuple_len`] items a single, wider item.
    pub fn fold_tuples(&mut self) {
        let Some(len) = self.tuple_len() else { return };
        self.remove_axis(self.dims.len() - 1);
        self.layouts.iter_mut().flatten().for_each(|stride| *stride /= len);
        if let Choices::Stacked { stride, .. } = &mut self.choices {
            *stride /= len;
        }
    }

    fn merge_axes(&mut self) {
        for axis in (0..self.dims.len()).rev() {
            let inner = axis + 1;
            if self.dims[axis] == 1 {
                self.remove_axis(axis);
            } else if let Some(&len) = self.dims.get(inner)
                && self.layouts.iter().chain([&self.index]).all(|s| s[inner].checked_mul(len) == Some(s[axis]))
            {
                self.dims[inner] = len.saturating_mul(self.dims[axis]);
                self.remove_axis(axis);
            }
        }
    }

    fn remove_axis(&mut self, axis: usize) {
        for list in self.layouts.iter_mut().chain([&mut self.index, &mut self.dims]) {
            list.remove(axis);
        }
    }
}

/// The coordinates of the item at row-major position `flat`, last axis first.
pub fn coordinates(dims: &[usize], mut flat: usize) -> impl Iterator<Item = usize> {
    dims.iter().rev().map(move |&dim| {
        let coordinate = flat % dim;
        flat /= dim;
        coordinate
    })
}

/// Only an empty buffer's strides can saturate, and those are never followed.
fn dense_strides(dims: &[usize]) -> Strides {
    let mut strides: Strides = vec![1; dims.len()];
    for axis in (1..dims.len()).rev() {
        strides[axis - 1] = strides[axis].saturating_mul(dims[axis]);
    }
    strides
}

/// An operand's strides along the axes of `result`, by NumPy's rule.
fn broadcast(dims: &[usize], strides: &[usize], result: &[usize]) -> Option<Strides> {
    let added = result.len().checked_sub(dims.len())?;
    let own = dims.iter().zip(strides).zip(&result[added..]).map(|((&dim, &stride), &wanted)| match dim {
        1 => Some(0),
        _ => (dim == wanted).then_some(stride),
    });
    std::iter::repeat_n(Some(0), added).chain(own).collect()
}

fn mismatch(name: &str, dims: &[usize], result: &[usize]) -> Error {
    Error::invalid_argument(format!("{name} has shape {dims:?}, which does not broadcast to {result:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_shapes_and_scalars_make_one_loop() {
        let plan = Plan::listed(&[4, 1, 6], [&[4, 1, 6][..], &[], &[4, 1, 6]], &[4, 1, 6]).unwrap();
        let choices = Choices::Listed(vec![0, 1, 0]);
        assert_eq!(plan, Plan { dims: vec![24], index: vec![1], layouts: vec![vec![1], vec![0]], choices });
    }

    #[test]
    fn a_pixel_becomes_one_item() {
        let mut plan = Plan::stacked(&[5, 7, 1], &[9, 3], 0, &[5, 7, 3]).unwrap();
        assert_eq!(plan.tuple_len(), Some(3));
        plan.fold_tuples();
        let choices = Choices::Stacked { count: 9, stride: 1 };
        assert_eq!(plan, Plan { dims: vec![35], index: vec![1], layouts: vec![vec![0]], choices });
    }

    #[test]
    fn strides_are_right_past_32_bits() {
        let plan = Plan::listed(&[1 << 20, 1], [&[3, 1 << 20, 1 << 20][..]], &[3, 1 << 20, 1 << 20]).unwrap();
        assert_eq!(plan.layouts, [[1 << 40, 1 << 20, 1]]);
    }

    #[test]
    fn errors_name_the_operand() {
        let message = |plan: Result<Plan>| plan.unwrap_err().to_string();
        assert!(message(Plan::listed(&[3], [&[3][..], &[2]], &[3])).contains("choices[1] has shape [2]"));
        assert!(message(Plan::listed(&[1, 3], [&[3][..]], &[3])).contains("index has shape [1, 3]"));
        assert!(message(Plan::stacked(&[3], &[2, 4], 0, &[3])).contains("each choice has shape [4]"));
        assert!(message(Plan::stacked(&[3], &[0], 0, &[3])).contains("at least one choice"));
        assert!(message(Plan::listed(&[3], [&[1, 3][..]], &[2, 3])).contains("out has shape [2, 3]"));
        assert!(message(Plan::listed(&[3], [&[3][..]], &[1, 3])).contains("out has shape [1, 3]"));
        assert!(message(Plan::listed(&[3], [], &[3])).contains("at least one choice"));
    }
}
