//! Taking one call's inputs, sizes and scalars from Burn.

use super::{
    failure::{Failure, Tensors},
    slot::Slot,
};
use crate::{
    device::Device,
    operation::{kerf_dtype, quantized::Packed},
    trace::{Call, Input, Trace},
};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_ir::{Handle, TensorIr};
use burn_std::DType;
use kerf_core::{TensorLayout, global::WIDEST_ACCESS};

/// The inputs that the window consumes leave Burn at once, so that each is freed at its last use.
pub fn call(device: &Device, trace: &Trace, context: &mut Tensors) -> (Vec<Slot>, Call, Vec<f32>) {
    let (mut call, scalars) = trace.call(context);
    let take = |tensor: &TensorIr| {
        let slot = take(device, context, tensor, trace.consumed.contains(&tensor.id));
        describe(&mut call, &slot, &context.tensors[&tensor.id]);
        slot
    };
    let slots = trace.inputs.iter().map(take).collect();
    (slots, call, scalars)
}

/// What Burn holds for `tensor`.
pub(super) fn take(device: &Device, context: &mut Tensors, tensor: &TensorIr, removes: bool) -> Slot {
    let (id, handles) = (context.tensors[&tensor.id].id, &mut context.handles);
    let held = match (removes, handles.error(&id)) {
        (_, Some(error)) => Some(Handle::Errored(error.propagated())),
        (true, None) => None,
        (false, None) => handles.get_handle_ref(&id).cloned().map(Handle::Existing),
    };
    match held.or(removes.then(|| handles.remove_handle(id)).flatten()) {
        Some(Handle::Existing(handle)) => slot_of(device, handle),
        Some(Handle::Errored(error)) => Slot::Failed(Failure::Error(error)),
        _ => Slot::Failed(Failure::new("no operation has written this tensor".to_owned())),
    }
}

pub(super) fn slot_of(device: &Device, tensor: CubeFusionHandle) -> Slot {
    Failure::known(device, &tensor).map_or_else(|| Slot::Tensor(Box::new(tensor)), Slot::Failed)
}

/// Adds an input to `call`.
pub(super) fn describe(call: &mut Call, slot: &Slot, tensor: &TensorIr) {
    let (layout, bytes) = match (slot, kerf_dtype(tensor.dtype)) {
        (Slot::Tensor(handle), _) if matches!(tensor.dtype, DType::QFloat(_)) => {
            let packed = Packed::of(handle, &tensor.shape);
            return call
                .key
                .inputs
                .push(packed.map_or(Input::Other, |packed| Input::Quantized(packed.into())));
        }
        (Slot::Tensor(handle), Some(dtype)) if handle.tiles.is_none() => {
            let layout = TensorLayout::new(dtype, &tensor.shape).with_strides(&handle.strides);
            // What lies past the last vector makes no difference. A list of indices takes no such room at all: only some
            // have it, and a program would then be compiled for each pattern of lengths that fill their last vector.
            let is_list = !dtype.is_float() && tensor.shape.iter().filter(|&&extent| extent > 1).count() == 1;
            let wanted = layout.buffer_bytes().next_multiple_of(if is_list { 1 } else { WIDEST_ACCESS });
            (layout, wanted.min(handle.handle.size_in_used() as usize))
        }
        (Slot::Tensor(_), _) | (_, None) => return call.key.inputs.push(Input::Other),
        (_, Some(dtype)) => {
            let layout = TensorLayout::new(dtype, &tensor.shape);
            let bytes = layout.buffer_bytes();
            (layout, bytes)
        }
    };
    call.add_strided(
        layout.axes().map(|(extent, stride)| if extent == 1 { 0 } else { stride }).collect(),
        bytes,
    );
}
