//! Running the operations that Burn 0.22.1's kernels get wrong, in forms that they get right.
//!
//! | Operation | Fault | Form |
//! |---|---|---|
//! | a reduction | it reads a permuted tensor wrongly | the tensor is copied into rows first |
//! | `topk` | it is right only along the last axis of rows | that axis is made the last |
//! | `attention` | it reads past the keys' last head if queries share heads | the heads are repeated |
//! | quantizing, which a slice or a gather of a quantized tensor does too | it always packs along the last axis | the packed axis is made the last |

use super::{failure::Tensors, tensor::cube_tensor};
use crate::operation::{ONE, has_grouped_heads};
use burn_backend::{
    Shape, TensorMetadata, get_or_init_device_settings,
    ops::{FloatTensorOps, ModuleOps, QTensorOps},
    quantization::QuantizationParametersPrimitive,
};
use burn_cubecl::{CubeBackend, kernel::into_contiguous, tensor::CubeTensor};
use burn_ir::*;
use burn_std::{
    DType,
    quantization::{QuantScheme, QuantStore},
};
use kerf_compiler::ir::strides::{Map, constant};

/// Runs `operation`, whose inputs are in `context`. `unchanged` is Burn's own way.
pub fn run(operation: &OperationIr, context: &mut Tensors, unchanged: impl FnOnce(&mut Tensors)) {
    let results = match operation {
        OperationIr::Module(ModuleOperationIr::Attention(call)) if has_grouped_heads(call) => {
            vec![attention(call, context)]
        }
        OperationIr::Float(_, FloatOperationIr::Quantize(quantize)) => {
            Vec::from_iter(quantized(quantize, context))
        }
        OperationIr::BaseFloat(operation) => Vec::from_iter(requantized(operation, context)),
        OperationIr::NumericFloat(_, operation) | OperationIr::NumericInt(_, operation) => {
            largest(operation, context)
        }
        _ => Vec::new(),
    };
    if results.is_empty() {
        if let Some(tensor) = reduced(operation) {
            put_in_order(context, tensor);
        }
        return unchanged(context);
    }
    for (result, out) in results.into_iter().zip(operation.outputs()) {
        context
            .handles
            .register_handle(context.tensors[&out.id].id, CubeBackend::float_tensor_handle(result));
    }
}

/// The results of any kind of `topk`. Burn's kernels take their types from the tensors, so integers pass as floats.
fn largest(operation: &NumericOperationIr, context: &Tensors) -> Vec<CubeTensor> {
    let (tensor, axis, values, indices) = match operation {
        NumericOperationIr::TopK(top) => (&top.input, top.axis, Some(&top.out), None),
        NumericOperationIr::ArgTopK(top) => (&top.input, top.axis, None, Some(&top.out)),
        NumericOperationIr::TopKWithIndices(top) => {
            (&top.tensor, top.dim, Some(&top.out), Some(&top.out_indices))
        }
        _ => return Vec::new(),
    };
    let out = values.or(indices).expect("it has a result");
    let (count, last) = (context.tensors[&out.id].shape[axis], out.shape.len() - 1);
    let rows = into_contiguous(CubeBackend::float_swap_dims(get(context, tensor), axis, last));
    let results = match (values, indices) {
        (_, None) => vec![CubeBackend::float_topk(rows, last, count)],
        (None, Some(indices)) => vec![CubeBackend::float_argtopk(rows, last, count, indices.dtype.into())],
        (_, Some(indices)) => {
            <[_; 2]>::from(CubeBackend::float_topk_with_indices(rows, last, count, indices.dtype.into()))
                .into()
        }
    };
    results.into_iter().map(|result| CubeBackend::float_swap_dims(result, axis, last)).collect()
}

fn get(context: &Tensors, tensor: &TensorIr) -> CubeTensor {
    let tensor = &context.tensors[&tensor.id];
    cube_tensor(context.handles.get_handle_ref(&tensor.id).expect("it was just registered"), &tensor.shape)
}

/// The tensor that `operation` gives to Burn's kernels for reductions.
fn reduced(operation: &OperationIr) -> Option<&TensorIr> {
    let (input, output) = (operation.inputs().next()?, operation.outputs().next()?);
    let is_kept_or_one =
        input.shape.iter().zip(output.shape.iter()).all(|(from, to)| from == to || *to == ONE);
    let shrinks = input.shape != output.shape && input.shape.len() == output.shape.len() && is_kept_or_one;
    shrinks.then_some(input)
}

fn put_in_order(context: &mut Tensors, tensor: &TensorIr) {
    let tensor = &context.tensors[&tensor.id];
    let Some(handle) = context.handles.get_handle_ref(&tensor.id) else { return };
    let is_plain = handle.qparams.is_none() && handle.tiles.is_none() && !tensor.shape.contains(&0);
    if is_plain && !Map::new(&constant(&tensor.shape), &constant(&handle.strides)).order().is_sorted() {
        let dense = into_contiguous(cube_tensor(handle, &tensor.shape));
        context.handles.register_handle(tensor.id, CubeBackend::float_tensor_handle(dense));
    }
}

fn attention(call: &AttentionOpIr, context: &Tensors) -> CubeTensor {
    let query = get(context, &call.query);
    let heads = query.shape()[1];
    let [key, value] = [&call.key, &call.value].map(|operand| {
        let operand = get(context, operand);
        let [batch, groups, tokens, size] = operand.shape().dims();
        let stacked = CubeBackend::float_reshape(operand, Shape::new([batch, groups, 1, tokens, size]));
        let repeated =
            CubeBackend::float_expand(stacked, Shape::new([batch, groups, heads / groups, tokens, size]));
        CubeBackend::float_reshape(into_contiguous(repeated), Shape::new([batch, heads, tokens, size]))
    });
    let [mask, bias] =
        [&call.mask, &call.attn_bias].map(|tensor| tensor.as_ref().map(|tensor| get(context, tensor)));
    CubeBackend::attention(query, key, value, mask, bias, call.options.clone().into())
}

/// A scheme that packs along another axis than the last.
struct Outer {
    axis: usize,
    last: usize,
    /// The same scheme, for the tensor with those two axes swapped.
    swapped: QuantScheme,
}

impl Outer {
    fn of(scheme: &QuantScheme, rank: usize) -> Option<Self> {
        let QuantStore::PackedU32(from_last @ 1..) = scheme.store else { return None };
        let (axis, last) = (rank.checked_sub(from_last + 1)?, rank - 1);
        let mut swapped = scheme.with_store(QuantStore::PackedU32(0));
        if swapped.block_size().is_some() {
            swapped.swap_block_dims(rank, axis, last);
        }
        Some(Self { axis, last, swapped })
    }

    fn swap(&self, floats: CubeTensor) -> CubeTensor {
        into_contiguous(CubeBackend::float_swap_dims(floats, self.axis, self.last))
    }

    fn swap_back(&self, quantized: CubeTensor) -> CubeTensor {
        CubeBackend::q_swap_dims(quantized, self.axis, self.last)
    }
}

pub fn quantize_dynamic(floats: CubeTensor, scheme: &QuantScheme) -> CubeTensor {
    match Outer::of(scheme, floats.rank()) {
        Some(outer) => outer.swap_back(CubeBackend::quantize_dynamic(outer.swap(floats), &outer.swapped)),
        None => CubeBackend::quantize_dynamic(floats, scheme),
    }
}

fn quantized(
    QuantizeOpIr { tensor, qparams, scheme, .. }: &QuantizeOpIr,
    context: &Tensors,
) -> Option<CubeTensor> {
    let outer = Outer::of(scheme, tensor.shape.len())?;
    let scales = get(context, &qparams.scales);
    let parameters = QuantizationParametersPrimitive {
        scales: if scheme.block_size().is_some() { outer.swap(scales) } else { scales },
        global: qparams.global.as_ref().map(|global| get(context, global)),
    };
    Some(outer.swap_back(CubeBackend::quantize(outer.swap(get(context, tensor)), &outer.swapped, parameters)))
}

/// Burn does these on the floats, and quantizes the result again.
fn requantized(operation: &BaseOperationIr, context: &Tensors) -> Option<CubeTensor> {
    use BaseOperationIr::*;
    let (Slice(SliceOpIr { tensor, .. })
    | Gather(GatherOpIr { tensor, .. })
    | Select(SelectOpIr { tensor, .. })
    | Expand(ShapeOpIr { input: tensor, .. })) = operation
    else {
        return None;
    };
    // The scheme is the handle's, since that in Burn's stream does not follow a transpose.
    let quantized = matches!(tensor.dtype, DType::QFloat(_)).then(|| get(context, tensor))?;
    let scheme = quantized.scheme();
    Outer::of(&scheme, quantized.rank())?;
    let dtype = get_or_init_device_settings::<CubeBackend>(&quantized.device).float_dtype;
    let floats = CubeBackend::dequantize(quantized, dtype);
    let floats = match operation {
        Slice(slice) => {
            let ranges: Vec<_> =
                slice.ranges.iter().map(|number| context.ranges[number.start as usize]).collect();
            CubeBackend::float_slice(floats, &ranges)
        }
        Gather(gather) => CubeBackend::float_gather(gather.dim, floats, get(context, &gather.indices)),
        Select(select) => CubeBackend::float_select(floats, select.dim, get(context, &select.indices)),
        Expand(expand) => CubeBackend::float_expand(floats, context.tensors[&expand.out.id].shape.clone()),
        _ => return None,
    };
    Some(quantize_dynamic(floats, &scheme))
}
