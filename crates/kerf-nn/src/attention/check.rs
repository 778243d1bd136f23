//! Refusing a problem that makes no sense. With the checks of a launch, this keeps the kernels inside their buffers.

use super::problem::{Attention, MAX_HEAD_SIZE};
use crate::error::Error;
use kerf_core::{DType, Device, TensorLayout};

/// Positions are signed words in the kernels.
const MAX_TOKENS: usize = 1 << 28;

pub fn check(attention: &Attention, device: &Device) -> Result<(), Error> {
    let (inputs, outputs) = (attention.inputs(), attention.outputs());
    let optional =
        attention.restrictions().chain(attention.gradients.iter().flatten()).chain(&attention.bias_gradient);
    for tensor in attention.operands.iter().chain([&attention.output]).chain(optional) {
        let (shape, strides) = (tensor.shape(), tensor.strides());
        ensure(shape.len() == 4 && strides.len() == 4, || {
            format!("a tensor has the shape {shape:?} and the strides {strides:?}, but each needs four axes")
        })?;
    }
    if inputs.iter().chain(&outputs).any(|tensor| tensor.shape().contains(&0)) {
        return Err(Error::Empty);
    }
    check_shapes(attention)?;
    check_numbers(attention)?;

    let dtype = attention.output.dtype();
    let mut alike = attention.operands.iter().chain(attention.gradients.iter().flatten());
    ensure((dtype.is_half() || dtype == DType::F32) && alike.all(|tensor| tensor.dtype() == dtype), || {
        "its operands, output and gradients must all be bf16, all f16 or all f32".to_owned()
    })?;
    if let Some(tensor) = inputs.iter().find(|tensor| !device.supports(tensor.dtype())) {
        return Err(Error::Type(tensor.dtype()));
    }
    ensure(!outputs.iter().any(TensorLayout::overlaps_itself), || {
        "elements of an output share a place".to_owned()
    })?;

    let [batch, heads, queries, keys] = attention.scores();
    let sizes = attention.operands.iter().map(|operand| operand.shape()[3]);
    for (what, value, limit) in [
        ("elements in a head", sizes.max().unwrap_or(0), MAX_HEAD_SIZE),
        ("tokens", queries.max(keys), MAX_TOKENS),
        ("heads in its batch", batch.saturating_mul(heads), MAX_TOKENS),
        (
            "tokens in all heads",
            batch.saturating_mul(heads).saturating_mul(queries.max(keys)),
            u32::MAX as usize,
        ),
        ("buffers in a launch", bindings(attention), device.max_bindings),
    ] {
        if value > limit {
            return Err(Error::Limit { what, value, limit });
        }
    }
    if has_map(attention) && !device.has_dynamic_barriers { Err(Error::StaticBarriers) } else { Ok(()) }
}

/// Whether its kernels skip tiles, by a map of the masks and the bias.
fn has_map(attention: &Attention) -> bool {
    attention.has_masks() || attention.bias.is_some()
}

/// The most buffers that one of its kernels binds, with one for the scalars.
fn bindings(attention: &Attention) -> usize {
    let [map, bias, key] =
        [has_map(attention), attention.bias.is_some(), attention.threshold.is_some()].map(usize::from);
    // Forward has three operands, the statistics and the output. The queries' pass has a fourth operand, and reads
    // forward's two results and the output's gradient.
    let of_pass =
        if attention.is_backward() { 9 } else { 5 } + map + bias + key + attention.bias_gradient.iter().len();
    let of_map = attention.masks.len() + bias + map;
    of_pass.max(of_map) + 1
}

fn check_shapes(attention: &Attention) -> Result<(), Error> {
    let [query, key, value] = attention.operands.each_ref().map(TensorLayout::shape);
    let scores @ [batch, heads, queries, keys] = attention.scores();
    ensure(heads.is_multiple_of(key[1]), || {
        format!("{} heads of keys do not divide {heads} of queries", key[1])
    })?;
    let has = |name: &str, tensor: &TensorLayout, shape: [usize; 4]| {
        ensure(tensor.shape() == shape, || {
            format!("the {name} is {:?}, but should be {shape:?}", tensor.shape())
        })
    };
    has("key", &attention.operands[1], [batch, key[1], keys, query[3]])?;
    has("value", &attention.operands[2], [batch, key[1], keys, value[3]])?;
    has("output", &attention.output, [batch, heads, queries, value[3]])?;
    if let Some([of_query, of_key, of_value, of_output]) = &attention.gradients {
        let own_heads = if of_key.shape()[1] == heads { heads } else { key[1] };
        has("query's gradient", of_query, [batch, heads, queries, query[3]])?;
        has("key's gradient", of_key, [batch, own_heads, keys, query[3]])?;
        has("value's gradient", of_value, [batch, own_heads, keys, value[3]])?;
        has("output's gradient", of_output, [batch, heads, queries, value[3]])?;
    }
    if let Some(of_bias) = &attention.bias_gradient {
        let shape = of_bias.shape();
        let fits = shape.iter().zip(scores).all(|(&extent, whole)| extent <= whole)
            && shape[3] == keys
            && (shape[2] == queries || shape[2].is_multiple_of(Attention::SUMMED_QUERIES));
        ensure(fits, || format!("a bias's gradient of {shape:?} does not fit scores of {scores:?}"))?;
        ensure(attention.is_backward() && attention.bias.is_some() && of_bias.dtype() == DType::F32, || {
            "only backward with a bias has that bias's gradient, and in f32".to_owned()
        })?;
    }
    attention.restrictions().map(TensorLayout::shape).try_for_each(|shape| {
        let broadcasts = batch.is_multiple_of(shape[0])
            && shape.iter().zip(scores).skip(1).all(|(&extent, whole)| extent == whole || extent == 1);
        ensure(broadcasts, || format!("a mask or bias of {shape:?} does not fit scores of {scores:?}"))
    })
}

fn check_numbers(attention: &Attention) -> Result<(), Error> {
    let (scale, fill) = (attention.scale.0, attention.fill.0);
    ensure(scale.is_finite(), || format!("its scale is {scale}"))?;
    ensure(fill < f32::INFINITY, || format!("its masks fill with {fill}"))?;
    ensure(attention.factor.0.is_finite(), || "its dropout rate is not at least 0 and below 1".to_owned())?;
    attention.cap.iter().try_for_each(|cap| {
        ensure(cap.0.is_normal() && cap.0 > 0.0, || format!("its soft cap is {}, and not above zero", cap.0))
    })
}

fn ensure(holds: bool, cause: impl FnOnce() -> String) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(Error::Invalid(cause())) }
}
