//! Operations that make arrays, or move their entries by rules known at compile time.

use super::site::{LARGEST, Site, are_scalars, other_dimensions, require_shape};
use crate::error::{Error, Result, require};
use crate::hlo::{Axis, Kind, Slide, TensorType};

pub fn constant(site: &Site) -> Result<Kind> {
    let ([], result) = site.simple()?;
    let digit = |digit: u8| char::from(digit).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
    let bytes: Option<Vec<u8>> =
        site.attribute("bytes")?.as_str().and_then(|hex| hex.as_bytes().chunks(2).map(byte).collect());
    let bytes = bytes.ok_or(Error::Invalid("its bytes are not in hexadecimal".into()))?;
    require([1, result.len()].iter().any(|len| len * result.dtype.bytes() == bytes.len()), "the number of its bytes")?;
    Ok(Kind::Constant(bytes))
}

pub fn iota(site: &Site) -> Result<Kind> {
    let dimension = site.size("iota_dimension")?;
    other_dimensions(&[dimension], site.simple::<0>()?.1.rank())?;
    Ok(Kind::Iota(dimension))
}

pub fn bitcast(site: &Site) -> Result<Kind> {
    let ([operand], result) = site.simple()?;
    let (wide, narrow) =
        if operand.dtype.bytes() > result.dtype.bytes() { (operand, result) } else { (result, operand) };
    require_shape(narrow, wide.shape.iter().copied().chain([wide.dtype.bytes() / narrow.dtype.bytes()]))?;
    Ok(Kind::Bitcast)
}

pub fn reshape(site: &Site) -> Result<Kind> {
    let (operand, result) = site.unary()?;
    require(operand.len() == result.len(), "its shapes do not agree").map(|()| Kind::Reshape)
}

pub fn broadcast(site: &Site) -> Result<Kind> {
    let (operand, result) = site.unary()?;
    let dimensions = site.sizes_for("broadcast_dimensions", operand.rank())?;
    other_dimensions(&dimensions, result.rank())?;
    let axis = |(&size, &along): (&usize, &usize)| {
        require(size == 1 || size == result.shape[along], "its shapes do not agree")?;
        Ok(Axis { along: Some(along).filter(|_| size != 1), ..Axis::along(0) })
    };
    Ok(view(operand, result, operand.shape.iter().zip(&dimensions).map(axis).collect::<Result<_>>()?))
}

pub fn transpose(site: &Site) -> Result<Kind> {
    let (operand, result) = site.unary()?;
    let permutation = site.sizes_for("permutation", operand.rank())?;
    other_dimensions(&permutation, operand.rank())?;
    require_shape(result, permutation.iter().map(|&dimension| operand.shape[dimension]))?;
    let mut axes = vec![Axis::along(0); operand.rank()];
    permutation.iter().enumerate().for_each(|(along, &dimension)| axes[dimension] = Axis::along(along));
    Ok(view(operand, result, axes))
}

pub fn reverse(site: &Site) -> Result<Kind> {
    let (operand, result) = site.unary()?;
    let dimensions = site.sizes("dimensions")?;
    other_dimensions(&dimensions, operand.rank())?;
    require(operand == result, "its shapes do not agree")?;
    let axis = |along| Axis { reversed: dimensions.contains(&along), ..Axis::along(along) };
    Ok(view(operand, result, (0..operand.rank()).map(axis).collect()))
}

pub fn slice(site: &Site) -> Result<Kind> {
    let (operand, result) = site.unary()?;
    let rank = operand.rank();
    let (starts, limits) = (site.sizes_for("start_indices", rank)?, site.sizes_for("limit_indices", rank)?);
    let steps = site.steps_for("strides", rank)?;
    require((0..rank).all(|d| starts[d] <= limits[d] && limits[d] <= operand.shape[d]), "it is out of range")?;
    require_shape(result, (0..rank).map(|d| (limits[d] - starts[d]).div_ceil(steps[d])))?;
    let axis = |d: usize| Axis { start: starts[d], step: steps[d].min(operand.shape[d]), ..Axis::along(d) };
    Ok(view(operand, result, (0..rank).map(axis).collect()))
}

/// A view that leaves every entry in its place is only a reshape.
fn view(operand: &TensorType, result: &TensorType, axes: Vec<Axis>) -> Kind {
    let long = || axes.iter().zip(&*operand.shape).filter(|(_, size)| **size > 1).map(|(axis, _)| axis);
    let in_order = long().all(|axis| !axis.reversed) && long().map(|axis| axis.along).is_sorted();
    if in_order && operand.len() == result.len() { Kind::Reshape } else { Kind::View(axes) }
}

pub fn concatenate(site: &Site) -> Result<Kind> {
    let (_, _, result) = site.moving()?;
    let dimension = site.size("dimension")?;
    let others = other_dimensions(&[dimension], result.rank())?;
    let fits = |piece: &&TensorType| {
        (piece.dtype, piece.rank()) == (result.dtype, result.rank())
            && others.iter().all(|&d| piece.shape[d] == result.shape[d])
    };
    require(site.args.iter().all(fits), "its operands' types")?;
    let total = site.args.iter().fold(0_usize, |total, piece| total.saturating_add(piece.shape[dimension]));
    require(total == result.shape[dimension], "its shapes do not agree").map(|()| Kind::Concatenate(dimension))
}

pub fn pad(site: &Site) -> Result<Kind> {
    let (operand, rest, result) = site.moving()?;
    require(are_scalars(rest, [result.dtype]), "its padding value")?;
    let rank = operand.rank();
    let (low, high) = (site.ints_for("edge_padding_low", rank)?, site.ints_for("edge_padding_high", rank)?);
    let interior = site.sizes_for("interior_padding", rank)?;
    let slide = |d: usize| Slide { low: low[d], dilation: interior[d] + 1, size: 1, stride: 1, window_dilation: 1 };
    let slides: Vec<_> = (0..rank).map(slide).collect();
    let shape = (0..rank).map(|d| positions(operand.shape[d], &slides[d], high[d]));
    require_shape(result, shape.collect::<Result<Vec<_>>>()?)?;
    Ok(Kind::Pad(slides))
}

/// How many positions a window takes along a dimension of this size, with `high` padding at its end.
pub fn positions(size: usize, slide: &Slide, high: i64) -> Result<usize> {
    let dilated = |size: usize, by: usize| {
        let span = size.checked_sub(1).map_or(0, |gaps| gaps.saturating_mul(by).saturating_add(1));
        require(span <= LARGEST, "a dilation is too large").map(|()| span as i64)
    };
    let padded = slide.low + dilated(size, slide.dilation)? + high;
    let slack = padded - dilated(slide.size, slide.window_dilation)?;
    Ok(if slack < 0 || padded <= 0 { 0 } else { slack as usize / slide.stride + 1 })
}
