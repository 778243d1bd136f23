//! Whether the tensors of a [`Gemm`] fit together.

use crate::{
    error::{Error, Operand},
    gemm::{Gemm, SCALED_BLOCK},
    limits,
    quantization::Quantization,
};
use kerf_core::{DType, Device, Dims, TensorLayout};

/// No device has a buffer this large, and below it no offset can overflow.
const MAX_BUFFER_BYTES: usize = if usize::BITS >= 64 { (1u64 << 40) as usize } else { usize::MAX / 2 };

/// Checks `gemm`, and returns the shape of `A x B` before any batch is summed.
pub(crate) fn product_shape(gemm: &Gemm, device: &Device) -> Result<Dims, Error> {
    check_tensors(gemm, device)?;
    let values = gemm.quantization.as_ref().map(|quantization| values_of(gemm, quantization)).transpose()?;
    let product = multiply_shapes(&gemm.a, values.as_ref().unwrap_or(&gemm.b))?;
    check_block_scales(gemm, &product)?;
    let batch =
        product[..product.len() - 2].iter().fold(1, |count: usize, &extent| count.saturating_mul(extent));
    Error::check_limit("the number of matrices in the batch", batch, limits::EXTENT)?;

    let mut result = product.clone();
    if gemm.sums_batches && gemm.outputs[0].shape().len() == product.len() {
        (0..product.len() - 2)
            .filter(|&axis| gemm.outputs[0].shape()[axis] == 1)
            .for_each(|axis| result[axis] = 1);
    }
    check_results(gemm, &result).map(|()| product)
}

/// Checks each tensor by itself.
pub(crate) fn check_tensors(gemm: &Gemm, device: &Device) -> Result<(), Error> {
    Error::check_count("input layouts", gemm.inputs.len(), gemm.epilogue.inputs())?;
    Error::check_count("output layouts", gemm.outputs.len(), gemm.epilogue.outputs())?;
    // A launch also binds its scalars and its workspace.
    Error::check_limit(
        "the number of tensors",
        gemm.tensors().count(),
        device.max_bindings.saturating_sub(2),
    )?;
    for (operand, layout) in gemm.tensors() {
        check_size(operand, layout)?;
        check_dtype(operand, layout.dtype(), gemm, device)?;
    }
    Ok(())
}

/// Checks the epilogue's tensors against the shape of the `result`.
pub(crate) fn check_results(gemm: &Gemm, result: &[usize]) -> Result<(), Error> {
    for (operand, layout) in gemm.tensors() {
        match operand {
            Operand::Input(_) if !broadcasts(layout.shape(), result) => {
                return Err(wrong_shape(operand, layout, format!("it must broadcast to {result:?}")));
            }
            Operand::Output(_) if layout.shape() != result => {
                return Err(wrong_shape(operand, layout, format!("the product has shape {result:?}")));
            }
            Operand::Output(_) if layout.overlaps_itself() => {
                return Err(Error::SelfOverlap { output: operand });
            }
            _ => {}
        }
    }
    Ok(())
}

/// Checks a quantized B against its scales, and returns a layout with the shape of its values.
fn values_of(gemm: &Gemm, quantization: &Quantization) -> Result<TensorLayout, Error> {
    let (word, Quantization { block, scales, .. }) = (quantization.word(), quantization);
    let wrong = |expected: String| Err(wrong_shape(Operand::B, &gemm.b, expected));
    let mut shape = Dims::from(gemm.b.shape());
    let [batch @ .., k, n] = &mut shape[..] else { return wrong("a matrix has two axes".into()) };
    if batch.iter().any(|&extent| extent != 1) || gemm.sums_batches {
        return wrong("a quantized B is one matrix, whose products are not summed".into());
    }
    if (0..2).any(|axis| !(1..=limits::EXTENT).contains(&block[axis]) || block[axis] % word[axis] > 0) {
        return wrong(format!("its blocks of {block:?} values must hold whole words of {word:?}"));
    }
    (*k, *n) = (k.saturating_mul(word[0]), n.saturating_mul(word[1]));
    Error::check_limit("the longest axis of B's values", (*k).max(*n), limits::EXTENT)?;
    let blocks = [k.div_ceil(block[0]), n.div_ceil(block[1])];
    if scales.shape() != blocks && !blocks.contains(&0) {
        return Err(wrong_shape(Operand::Scales, scales, format!("B has {blocks:?} blocks")));
    }
    Error::check_count("axes of scales", scales.shape().len(), 2)?;
    Ok(TensorLayout::new(gemm.a.dtype(), &shape))
}

fn check_block_scales(gemm: &Gemm, product: &[usize]) -> Result<(), Error> {
    let Some([of_a, of_b]) = gemm.block_scales.as_deref() else { return Ok(()) };
    let (&[m, n], &[_, k]) = (product, gemm.a.shape()) else {
        let (operand, layout) =
            if gemm.a.shape().len() == 2 { (Operand::B, &gemm.b) } else { (Operand::A, &gemm.a) };
        return Err(wrong_shape(
            operand,
            layout,
            "an operand with scales for its blocks is one matrix".into(),
        ));
    };
    let [n, k] = [n, k].map(|length| length.div_ceil(SCALED_BLOCK));
    for (operand, scales, blocks) in [(Operand::ScalesOfA, of_a, [m, k]), (Operand::Scales, of_b, [k, n])] {
        if scales.shape() != blocks {
            return Err(wrong_shape(operand, scales, format!("its operand has {blocks:?} blocks")));
        }
    }
    Ok(())
}

fn check_size(operand: Operand, layout: &TensorLayout) -> Result<(), Error> {
    let (rank, strides) = (layout.shape().len(), layout.strides().len());
    if rank != strides {
        return Err(Error::Strides { operand, rank, strides });
    }
    Error::check_limit(format_args!("the rank of {operand}"), rank, limits::RANK)?;
    let longest = layout.shape().iter().copied().max().unwrap_or(0);
    Error::check_limit(format_args!("the longest axis of {operand}"), longest, limits::EXTENT)?;
    Error::check_limit(
        format_args!("the size in bytes of {operand}"),
        layout.buffer_bytes(),
        MAX_BUFFER_BYTES,
    )
}

fn check_dtype(operand: Operand, dtype: DType, gemm: &Gemm, device: &Device) -> Result<(), Error> {
    let (plain, is_quantized) = (gemm.epilogue.is_identity(), gemm.quantization.is_some());
    let expected = match operand {
        Operand::A | Operand::B if dtype.is_fp8() && !device.has_fp8() => {
            "FP8 needs CUDA, and a card from Ada on"
        }
        Operand::A | Operand::B if dtype.is_fp8() && gemm.a.dtype().is_fp8() && !is_quantized => {
            return Ok(());
        }
        _ if dtype.is_fp8() => "FP8 is for both operands of a product, and nothing else",
        _ if !device.supports(dtype) => "the device lacks that type",
        Operand::A if gemm.block_scales.is_some() => "only FP8 has scales for its blocks",
        Operand::ScalesOfA | Operand::Scales if gemm.block_scales.is_some() && dtype != DType::F32 => {
            "the scales of blocks are f32"
        }
        Operand::A if !plain && dtype.accumulator() != DType::F32 => {
            "an epilogue needs operands of f16, bf16 or f32"
        }
        Operand::A | Operand::Scales if is_quantized && dtype.accumulator() != DType::F32 => {
            "a quantized B goes with f16, bf16 or f32"
        }
        Operand::B if is_quantized && dtype != DType::U32 => "quantized values come in words of u32",
        Operand::B if !is_quantized && dtype != gemm.a.dtype() => "A has another type",
        Operand::Input(_) | Operand::Output(_) if !plain && dtype.size() > 4 => "an epilogue computes in f32",
        Operand::Output(_) if plain && dtype.is_float() != gemm.a.dtype().is_float() => {
            "a product of floats is a float, and one of integers an integer"
        }
        Operand::Output(_) if plain && dtype.size() > gemm.a.dtype().accumulator().size() => {
            "the accumulator is narrower"
        }
        _ => return Ok(()),
    };
    Err(Error::DType { operand, dtype, expected })
}

fn multiply_shapes(a: &TensorLayout, b: &TensorLayout) -> Result<Dims, Error> {
    let no_matrix = |operand, layout| Err(wrong_shape(operand, layout, "a matrix has two axes".into()));
    let [a_batch @ .., m, k] = a.shape() else { return no_matrix(Operand::A, a) };
    let [b_batch @ .., rows, n] = b.shape() else { return no_matrix(Operand::B, b) };
    if rows != k {
        return Err(wrong_shape(Operand::B, b, format!("A has {k} columns")));
    }
    let rank = a_batch.len().max(b_batch.len());
    let extent =
        |batch: &[usize], axis: usize| (axis + batch.len()).checked_sub(rank).map_or(1, |place| batch[place]);
    let batch = (0..rank).map(|axis| match (extent(a_batch, axis), extent(b_batch, axis)) {
        (1, other) | (other, 1) => Ok(other),
        (ours, theirs) if ours == theirs => Ok(ours),
        _ => Err(wrong_shape(Operand::B, b, format!("its batch must broadcast with A's, {a_batch:?}"))),
    });
    batch.chain([Ok(*m), Ok(*n)]).collect()
}

fn broadcasts(shape: &[usize], target: &[usize]) -> bool {
    shape.len() <= target.len()
        && shape.iter().rev().zip(target.iter().rev()).all(|(&extent, &full)| extent == full || extent == 1)
}

pub(crate) fn wrong_shape(operand: Operand, layout: &TensorLayout, expected: String) -> Error {
    Error::Shape { operand, shape: layout.shape().to_vec(), expected }
}
