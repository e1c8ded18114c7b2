//! Operations that combine many entries into each entry of their result.

use lanes_routines::Transform;

use super::shapes::positions;
use super::site::{Site, are_scalars, other_dimensions, require_shape};
use crate::error::{Error, Result, require};
use crate::hlo::{Axis, Convolution, Dot, Kind, Slide, TensorType};
use crate::linalg::Routine;
use crate::scalar::DType;

/// Checks the operands of a reduction, which are arrays and then their initial values, and gives the first.
fn reduced<'a>(site: &Site<'a>) -> Result<&'a TensorType> {
    let count = site.results.len();
    require(count > 0 && site.args.len() == 2 * count, "the number of its operands")?;
    let (arrays, initial) = site.args.split_at(count);
    require(are_scalars(initial, site.results.iter().map(|ty| ty.dtype)), "its initial values")?;
    require(arrays.iter().zip(initial).all(|(x, y)| x.dtype == y.dtype && x.shape == arrays[0].shape), "its types")?;
    site.require_combiner()?;
    Ok(arrays[0])
}

pub fn reduce(site: &Site) -> Result<Kind> {
    let operand = reduced(site)?;
    let mut dimensions = site.sizes("dimensions")?;
    let kept = other_dimensions(&dimensions, operand.rank())?;
    site.results.iter().try_for_each(|result| require_shape(result, kept.iter().map(|&d| operand.shape[d])))?;
    dimensions.sort_unstable();
    Ok(Kind::Reduce(dimensions))
}

pub fn reduce_window(site: &Site) -> Result<Kind> {
    let operand = reduced(site)?;
    let window = site.steps_for("window_dimensions", operand.rank())?;
    let (slides, shape) = slides(site, ["base_dilations", "window_dilations"], &operand.shape, &window)?;
    site.results.iter().try_for_each(|result| require_shape(result, shape.iter().copied()))?;
    Ok(Kind::ReduceWindow(slides))
}

pub fn select_and_scatter(site: &Site) -> Result<Kind> {
    let ([operand, source, initial], result) = site.simple()?;
    require(operand == result && source.dtype == result.dtype && are_scalars(&[initial], [result.dtype]), "its types")?;
    let fits = matches!(&site.regions[..], [keeps, combiner]
        if are_scalars(&keeps.params, [result.dtype; 2]) && keeps.returns_truth()
            && combiner.params == keeps.params && are_scalars(&combiner.returns, [result.dtype]));
    require(fits, "its regions' types")?;
    let window = site.steps_for("window_dimensions", operand.rank())?;
    let (slides, shape) = slides(site, ["base_dilations", "window_dilations"], &operand.shape, &window)?;
    require(slides.iter().all(|slide| slide.dilation == 1 && slide.window_dilation == 1), "it has dilations")?;
    require_shape(source, shape).map(|()| Kind::SelectAndScatter(slides))
}

/// How a window slides over a shape, and the shape of its positions.
fn slides(site: &Site, dilations: [&str; 2], shape: &[usize], window: &[usize]) -> Result<(Vec<Slide>, Vec<usize>)> {
    let rank = shape.len();
    let (strides, padding) = (site.steps_for("window_strides", rank)?, site.ints_for("padding", 2 * rank)?);
    let (base, spread) = (site.steps_for(dilations[0], rank)?, site.steps_for(dilations[1], rank)?);
    let slide = |d: usize| {
        let (low, dilation, window_dilation) = (padding[2 * d], base[d], spread[d]);
        let slide = Slide { low, dilation, size: window[d], stride: strides[d], window_dilation };
        Ok((slide, positions(shape[d], &slide, padding[2 * d + 1])?))
    };
    (0..rank).map(slide).collect()
}

pub fn dot(site: &Site) -> Result<Kind> {
    let (operands, result) = site.simple::<2>()?;
    let lists = |key: &str| Ok::<_, Error>([site.sizes(&format!("lhs_{key}"))?, site.sizes(&format!("rhs_{key}"))?]);
    let (batch, contracted) = (lists("batching_dimensions")?, lists("contracting_dimensions")?);
    let free = |side: usize| other_dimensions(&[&batch[side][..], &contracted[side]].concat(), operands[side].rank());
    let free = [free(0)?, free(1)?];
    let sizes = |side: usize, list: &[Vec<usize>; 2]| list[side].iter().map(|&d| operands[side].shape[d]).collect();
    let agree =
        |list| -> bool { [sizes(0, list), sizes(1, list)].windows(2).all(|pair: &[Vec<_>]| pair[0] == pair[1]) };
    require(agree(&batch) && agree(&contracted), "its shapes do not agree")?;
    require_shape(result, [sizes(0, &batch), sizes(0, &free), sizes(1, &free)].concat())?;
    let axes = [0, 1].map(|side| {
        let mut axes = vec![Axis::along(0); operands[side].rank()];
        let first_free = batch[0].len() + side * free[0].len();
        for (list, first) in [(&batch, 0), (&free, first_free), (&contracted, result.rank())] {
            list[side].iter().enumerate().for_each(|(i, &d)| axes[d] = Axis::along(first + i));
        }
        axes
    });
    Ok(Kind::Dot(Dot { axes, contracted: sizes(0, &contracted) }))
}

pub fn sparse_product(site: &Site) -> Result<Kind> {
    let ([values, starts, places, dense], result) = site.simple()?;
    let are_indices = matches!(starts.dtype, DType::I32 | DType::I64) && starts.dtype == places.dtype;
    if !are_indices || values.dtype != result.dtype || dense.dtype != result.dtype {
        return Err(Error::unsupported("the engine does not have it for these types"));
    }
    let (Some((&rows, columns)), Some((_, others))) = (result.shape.split_first(), dense.shape.split_first()) else {
        return Err(Error::Invalid("its dense factor is a scalar".into()));
    };
    require(columns == others && values.rank() == 1 && values.shape == places.shape, "its shapes do not agree")?;
    require_shape(starts, [rows + 1]).map(|()| Kind::SparseProduct)
}

pub fn convolution(site: &Site) -> Result<Kind> {
    let ([x, weights], result) = site.simple()?;
    let layout = |ty: &TensorType, name: &str, [first, second]: [&str; 2]| {
        let named = |role| site.size(&format!("{name}_{role}_dimension"));
        let list = [vec![named(first)?, named(second)?], site.sizes(&format!("{name}_spatial_dimensions"))?].concat();
        require(ty.rank() == x.rank() && other_dimensions(&list, ty.rank())?.is_empty(), "its dimension numbers")?;
        let shape: Vec<_> = list.iter().map(|&d| ty.shape[d]).collect();
        Ok::<_, Error>((list, shape))
    };
    let (input, input_shape) = layout(x, "input", ["batch", "feature"])?;
    let (kernel, kernel_shape) = layout(weights, "kernel", ["output_feature", "input_feature"])?;
    let (output, output_shape) = layout(result, "output", ["batch", "feature"])?;
    if site.ints("window_reversal")?.iter().any(|&flag| flag != 0) {
        return Err(Error::unsupported("reversed windows are not supported"));
    }
    let (feature_groups, batch_groups) = (site.size("feature_group_count")?, site.size("batch_group_count")?);
    let (slides, space) = slides(site, ["lhs_dilation", "rhs_dilation"], &input_shape[2..], &kernel_shape[2..])?;
    let fits = feature_groups.min(batch_groups) == 1
        && kernel_shape[0].is_multiple_of(feature_groups * batch_groups)
        && input_shape[0].is_multiple_of(batch_groups)
        && kernel_shape[1].checked_mul(feature_groups) == Some(input_shape[1])
        && output_shape == [vec![input_shape[0] / batch_groups, kernel_shape[0]], space].concat();
    require(fits, "its shapes do not agree")?;
    Ok(Kind::Convolution(Convolution { input, kernel, output, slides, feature_groups, batch_groups }))
}

pub fn fourier(site: &Site) -> Result<Kind> {
    let ((x, result), lengths) = (site.simple::<1>().map(|([x], result)| (x, result))?, site.sizes("fft_length")?);
    let (transform, signal, spectrum) = match site.attribute("fft_type")?.as_str() {
        Some("FFT") => (Transform::Forward, x, result),
        Some("IFFT") => (Transform::Inverse, result, x),
        Some("RFFT") => (Transform::FromReal, x, result),
        Some("IRFFT") => (Transform::ToReal, result, x),
        _ => return Err(Error::Invalid("its kind of transform".into())),
    };
    let (is_real, mut shape) = (matches!(transform, Transform::FromReal | Transform::ToReal), signal.shape.to_vec());
    let dtype = if is_real { spectrum.dtype.real() } else { spectrum.dtype };
    require(matches!(spectrum.dtype, DType::C64 | DType::C128) && signal.dtype == dtype, "its types")?;
    require(!lengths.is_empty() && shape.ends_with(&lengths), "its lengths")?;
    if let (true, Some(last @ 1..)) = (is_real, shape.last_mut()) {
        *last = *last / 2 + 1;
    }
    require_shape(spectrum, shape).map(|()| Kind::Fourier(transform, lengths))
}

/// JAX leaves this operation only for the types that LAPACK lacks. It is `trsm` with its options spelled otherwise.
pub fn triangular_solve(site: &Site) -> Result<Kind> {
    let letter = |key, letters: &[u8; 2]| site.int(key).map(|flag| letters[usize::from(flag != 0)]);
    let transposition = match site.attribute("transpose_a")?.as_str() {
        Some("NO_TRANSPOSE") => b'N',
        Some("TRANSPOSE") => b'T',
        Some("ADJOINT") => b'C',
        _ => return Err(Error::Invalid("its transposition".into())),
    };
    let options = [
        ("side", letter("left_side", b"RL")?),
        ("uplo", letter("lower", b"UL")?),
        ("diag", letter("unit_diagonal", b"NU")?),
        ("trans_x", transposition),
    ];
    let routine = Routine::named("lapack_strsm_ffi").expect("it is in the table");
    Ok(Kind::Routine(routine, options.into_iter().map(|(key, letter)| (key.into(), letter.into())).collect()))
}
