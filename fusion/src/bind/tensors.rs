//! This call's tensors, by the names that they have in the claim.

use super::strides::is_permuted;
use crate::{operation::kerf_dtype, reason::Reason};
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::into_contiguous};
use burn_fusion::stream::Context;
use burn_ir::{BackendIr, TensorHandle, TensorId, TensorIr};
use cubecl::server::Handle;
use kerf_gemm::TensorLayout;

pub type Tensors = Context<CubeFusionHandle>;

/// This call's shape of a tensor of the claim.
pub fn shape<'a>(context: &'a Tensors, tensor: &TensorIr) -> &'a [usize] {
    &context.tensors[&tensor.id].shape
}

pub fn handle<'a>(context: &'a Tensors, tensor: &TensorIr) -> &'a CubeFusionHandle {
    context
        .handles
        .get_handle_ref(&context.tensors[&tensor.id].id)
        .expect("a step runs after those that make its inputs")
}

pub fn layout(context: &Tensors, tensor: &TensorIr) -> Result<TensorLayout, Reason> {
    let handle = handle(context, tensor);
    if handle.tiles.is_some() {
        return Err(Reason::Tiled);
    }
    let dtype = kerf_dtype(handle.dtype).ok_or(Reason::Quantized)?;
    Ok(TensorLayout::new(dtype, shape(context, tensor)).with_strides(&handle.strides))
}

/// The memory of `tensor`, if it exists yet and its shape and strides pass `test`.
pub fn memory_if(
    context: &Tensors,
    tensor: TensorId,
    test: impl Fn(&[usize], &[usize]) -> bool,
) -> Option<Handle> {
    let tensor = context.tensors.get(&tensor)?;
    let handle = context.handles.get_handle_ref(&tensor.id)?;
    test(&tensor.shape, &handle.strides).then(|| handle.handle.clone())
}

/// Replaces `tensor` by a dense copy, if it exists yet and its axes are permuted.
pub fn put_in_order(context: &mut Tensors, tensor: &TensorIr) {
    let Some(tensor) = context.tensors.get(&tensor.id) else { return };
    let Some(handle) = context.handles.get_handle_ref(&tensor.id) else { return };
    if handle.qparams.is_none() && handle.tiles.is_none() && is_permuted(&tensor.shape, &handle.strides) {
        let permuted =
            CubeBackend::float_tensor(TensorHandle { handle: handle.clone(), shape: tensor.shape.clone() });
        context
            .handles
            .register_handle(tensor.id, CubeBackend::float_tensor_handle(into_contiguous(permuted)));
    }
}

/// Registers `tensor`'s memory as `other` too.
pub fn alias(context: &mut Tensors, tensor: &TensorIr, other: &TensorIr) {
    let shared = handle(context, tensor).clone();
    context.handles.register_handle(context.tensors[&other.id].id, shared);
}

/// The handle of `tensor`, which lies in `memory` on the device of `operand`.
pub fn result(
    operand: &CubeFusionHandle,
    memory: &Handle,
    tensor: &TensorIr,
    layout: &TensorLayout,
) -> CubeFusionHandle {
    CubeFusionHandle {
        client: operand.client.clone(),
        device: operand.device.clone(),
        handle: memory.clone(),
        dtype: tensor.dtype,
        strides: layout.strides().into(),
        tiles: None,
        qparams: None,
    }
}
