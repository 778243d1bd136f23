//! Taking one call's inputs, sizes and scalars from Burn.

use super::{
    failure::{Failure, Tensors},
    slot::Slot,
};
use crate::{
    device::Device,
    operation::{kerf_dtype, quantized::Packed},
    trace::{Input, Sizes, Trace},
};
use burn_ir::TensorIr;
use burn_std::DType;
use index_vec::IndexVec;
use kerf_compiler::{ir::strides::Map, program::BufferId};
use kerf_core::{TensorLayout, global::WIDEST_ACCESS};

/// The inputs that the window consumes leave Burn at once, so that each is freed at its last use.
pub fn call(
    device: &Device,
    trace: &Trace,
    context: &mut Tensors,
) -> (IndexVec<BufferId, Slot>, Sizes, Vec<f32>) {
    let take = |tensor: &TensorIr| {
        let slot = take(device, context, tensor, trace.consumed.contains(&tensor.id));
        let input = describe(&slot, &context.tensors[&tensor.id]);
        (slot, input)
    };
    let (slots, inputs) = trace.inputs.iter().map(take).unzip();
    let (sizes, scalars) = trace.sizes(context, inputs);
    (slots, sizes, scalars)
}

/// What Burn holds for `tensor`.
pub(super) fn take(device: &Device, context: &mut Tensors, tensor: &TensorIr, removes: bool) -> Slot {
    let id = context.tensors[&tensor.id].id;
    let slot = match (context.handles.get_handle_ref(&id), context.handles.error(&id)) {
        (Some(handle), _) => Failure::known(device, handle)
            .map_or_else(|| Slot::Tensor(Box::new(handle.clone())), Slot::Failed),
        (None, Some(error)) => Slot::Failed(Failure::Error(error.propagated())),
        (None, None) => Slot::Failed(Failure::new("no operation has written this tensor".to_owned())),
    };
    if removes {
        context.handles.remove_handle(id);
    }
    slot
}

fn describe(slot: &Slot, tensor: &TensorIr) -> Option<Input> {
    if let (Slot::Tensor(handle), DType::QFloat(_)) = (slot, tensor.dtype) {
        let packed = Box::new(Packed::of(handle, &tensor.shape)?);
        let (strides, bytes) = (Map::dense(&tensor.shape).strides, packed.words.buffer_bytes());
        return Some(Input { strides, bytes, packed: Some(packed) });
    }
    let layout = TensorLayout::new(kerf_dtype(tensor.dtype)?, &tensor.shape);
    let (strides, bytes) = match slot {
        Slot::Tensor(handle) if handle.tiles.is_some() => return None,
        Slot::Tensor(handle) => {
            // What lies past the last vector makes no difference.
            let wanted = layout.with_strides(&handle.strides).buffer_bytes().next_multiple_of(WIDEST_ACCESS);
            (Map::new(&tensor.shape, &handle.strides), wanted.min(handle.handle.size_in_used() as usize))
        }
        _ => (Map::dense(&tensor.shape), layout.buffer_bytes()),
    };
    Some(Input { strides: strides.strides, bytes, packed: None })
}
