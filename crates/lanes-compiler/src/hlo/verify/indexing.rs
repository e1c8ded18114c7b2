//! Operations that move entries to places known only at run time.

use super::site::{Site, are_scalars, other_dimensions, require_shape};
use crate::error::{Error, Result, require};
use crate::hlo::{Axis, Indexing, Kind, TensorType};

/// XLA sorts a line of up to this many entries by insertion. Beyond, the order of ties changes with its version.
const ALWAYS_STABLE: usize = 16;

pub fn dynamic_slice(site: &Site) -> Result<Kind> {
    let (operand, starts, result) = site.moving()?;
    require_shape(result, site.sizes("slice_sizes")?)?;
    slice_axes(operand, result, starts).map(Kind::View)
}

pub fn dynamic_update_slice(site: &Site) -> Result<Kind> {
    let (operand, rest, result) = site.moving()?;
    require(operand == result && rest.first().is_some_and(|update| update.dtype == result.dtype), "its types")?;
    slice_axes(operand, rest[0], &rest[1..]).map(Kind::UpdateSlice)
}

fn slice_axes(operand: &TensorType, slice: &TensorType, starts: &[&TensorType]) -> Result<Vec<Axis>> {
    let rank = operand.rank();
    require(starts.len() == rank && starts.iter().all(|ty| ty.rank() == 0 && ty.dtype.is_integer()), "its starts")?;
    require(slice.rank() == rank && (0..rank).all(|d| slice.shape[d] <= operand.shape[d]), "its slice is too large")?;
    Ok((0..rank).map(Axis::along).collect())
}

pub fn gather(site: &Site) -> Result<Kind> {
    let (operand, _, result) = site.moving()?;
    let ([_, indices], _) = site.simple()?;
    let keys = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    indexing(site, keys, operand, indices, result).map(Kind::Gather)
}

pub fn scatter(site: &Site) -> Result<Kind> {
    let count = site.results.len();
    require(count > 0 && site.args.len() == 2 * count + 1, "the number of its operands")?;
    let (operands, indices, updates) = (&site.args[..count], site.args[count], &site.args[count + 1..]);
    let fits = |i: usize| {
        (operands[i], &operands[i].shape) == (site.results[i], &operands[0].shape)
            && (updates[i].dtype, &updates[i].shape) == (operands[i].dtype, &updates[0].shape)
    };
    require((0..count).all(fits), "its types")?;
    site.require_combiner()?;
    let keys = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    indexing(site, keys, operands[0], indices, updates[0]).map(Kind::Scatter)
}

/// Gather and scatter have the same five lists of dimensions, under different names.
fn indexing(
    site: &Site,
    keys: [&str; 5],
    operand: &TensorType,
    indices: &TensorType,
    slices: &TensorType,
) -> Result<Indexing> {
    let [window, collapsed, operand_batch, index_batch, start_map] = keys.map(|key| site.sizes(key));
    let (window, operand_batch, index_batch, start_map) = (window?, operand_batch?, index_batch?, start_map?);
    let vector = if site.attrs.contains_key("index_vector_dim") { site.size("index_vector_dim")? } else { 0 };
    require(indices.dtype.is_integer() && vector <= indices.rank(), "its indices")?;
    require(start_map.len() == indices.shape.get(vector).map_or(1, |&len| len), "the length of an index vector")?;
    other_dimensions(&[&start_map[..], &operand_batch].concat(), operand.rank())?;
    other_dimensions(&index_batch, indices.rank())?;

    let none = Axis { along: None, ..Axis::along(0) };
    let outer = other_dimensions(&window, slices.rank())?;
    let listed: Vec<_> = (0..indices.rank()).filter(|&d| d != vector).collect();
    let same_sizes = listed.iter().map(|&d| indices.shape[d]).eq(outer.iter().map(|&d| slices.shape[d]));
    require(same_sizes, "its shapes do not agree")?;
    let mut index_axes = vec![none; indices.rank()];
    listed.iter().zip(&outer).for_each(|(&d, &along)| index_axes[d] = Axis::along(along));

    let windowed = other_dimensions(&[&collapsed?[..], &operand_batch].concat(), operand.rank())?;
    require(windowed.len() == window.len() && operand_batch.len() == index_batch.len(), "its dimension numbers")?;
    let mut axes = vec![none; operand.rank()];
    windowed.iter().zip(&window).for_each(|(&d, &along)| axes[d] = Axis::along(along));
    operand_batch.iter().zip(&index_batch).for_each(|(&d, &batch)| axes[d] = index_axes[batch]);

    let size = |d: usize| axes[d].along.map_or(1, |along| slices.shape[along]);
    require(operand.len() == 0 || (0..operand.rank()).all(|d| size(d) <= operand.shape[d]), "its window is too large")?;
    let starts = start_map.iter().map(|&d| (d, operand.shape[d].saturating_sub(size(d)))).collect();
    let vector_stride = indices.shape.iter().skip(vector + 1).product();
    Ok(Indexing { axes, starts, index_axes, vector_stride })
}

pub fn sort(site: &Site) -> Result<Kind> {
    let first = site.args.first().ok_or(Error::Invalid("it has no operand".into()))?;
    require(site.args == site.results && site.args.iter().all(|arg| arg.shape == first.shape), "its types")?;
    let pairs = site.args.iter().flat_map(|arg| [arg.dtype; 2]);
    let fits = matches!(&site.regions[..], [less] if are_scalars(&less.params, pairs) && less.returns_truth());
    require(fits, "its comparator's type")?;
    let (dimension, rank) = (site.int("dimension").unwrap_or(-1), first.rank() as i64);
    require((-rank..rank).contains(&dimension), "its dimension")?;
    let dimension = dimension.rem_euclid(rank) as usize;
    let is_stable = site.int("is_stable").is_ok_and(|stable| stable != 0);
    if !is_stable && site.args.len() > 1 && first.shape[dimension] > ALWAYS_STABLE {
        return Err(Error::unsupported("an unstable sort would order ties otherwise than XLA; ask for a stable one"));
    }
    Ok(Kind::Sort(dimension))
}
