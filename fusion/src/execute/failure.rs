//! Keeping a failure to the tensors that depend on it.
//!
//! To Burn a window is one kernel: after a panic in it, or if one of its inputs holds an error, all that it
//! writes is lost. That can be the last step's update of the weights, or weights that are made on first use.
//! So nothing unwinds out of a window, and an operation whose input has failed passes that on instead of running.

use super::tensor::allocation;
use crate::device::Device;
use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::{ExecutionError, stream::Context};
use burn_ir::{TensorError, TensorIr};
use burn_std::DType;
use cubecl::server::Handle;
use kerf_core::launch::mark_unwritten_by;
use std::any::Any;

pub type Tensors = Context<CubeFusionHandle>;

/// Why a tensor has no values. Reading the tensor gives the cause.
#[derive(Clone)]
pub enum Failure {
    /// A buffer that CubeCL has marked. It refuses to read one, and skips kernels that would. Burn does not see
    /// the mark, and so still runs the next window.
    Buffer(Box<CubeFusionHandle>),
    /// Any other cause.
    Error(TensorError),
}

impl Failure {
    pub fn new(cause: String) -> Self {
        Self::Error(TensorError::new(ExecutionError::generic(cause)))
    }

    /// Asks the device about `buffer`.
    pub fn of_buffer(device: &Device, buffer: &Handle) -> Option<Self> {
        Self::of_tensor(device, &device.tensor(buffer.clone(), DType::F32, &[]))
    }

    /// A failure for want of memory that says how fused attention would need less.
    pub fn of_stored_scores(device: &Device) -> Option<Self> {
        const NAME: &str = "in place of one that could not allocate its memory, where attention must store its scores. \
            burn_kerf::report() says why it must";
        let marked = device.client.empty(size_of::<u64>());
        mark_unwritten_by(&device.client, &[&marked], NAME);
        device.failed.lock().put(allocation(&marked), true);
        Self::of_buffer(device, &marked)
    }

    pub fn is_of_stored_scores(&self, device: &Device) -> bool {
        let Self::Buffer(marked) = self else { return false };
        device.failed.lock().peek(&allocation(&marked.handle)) == Some(&true)
    }

    /// The failure of `tensor`, if it is known to have one.
    pub fn known(device: &Device, tensor: &CubeFusionHandle) -> Option<Self> {
        let has_failed = device.failed.lock().contains(&allocation(&tensor.handle));
        if has_failed { Self::of_tensor(device, tensor) } else { None }
    }

    fn of_tensor(device: &Device, tensor: &CubeFusionHandle) -> Option<Self> {
        tensor.client.check([&tensor.handle]).err()?;
        device.failed.lock().get_or_insert(allocation(&tensor.handle), || false);
        Some(Self::Buffer(Box::new(tensor.clone())))
    }

    /// What a panic in an operation on `inputs` means. Burn's tuners panic on a marked buffer.
    pub fn of_panic<'a>(
        device: &Device,
        context: &Tensors,
        inputs: impl IntoIterator<Item = &'a TensorIr>,
        panic: &(dyn Any + Send),
    ) -> Self {
        let marked = inputs.into_iter().find_map(|input| {
            Self::of_tensor(device, context.handles.get_handle_ref(&context.tensors[&input.id].id)?)
        });
        marked.unwrap_or_else(|| {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Self::new(message.unwrap_or("an operation panicked").to_owned())
        })
    }

    /// Makes `output` fail in the same way.
    pub fn pass_to(&self, context: &mut Tensors, output: &TensorIr) {
        let id = context.tensors[&output.id].id;
        match self {
            Self::Error(error) => context.handles.set_error(id, error.clone()),
            Self::Buffer(marked) => {
                // With these strides, a tensor of any shape lies inside the buffer.
                let strides = vec![0; output.shape.len()].into();
                let (dtype, marked) = (output.dtype, CubeFusionHandle::clone(marked));
                let view = CubeFusionHandle { dtype, strides, tiles: None, qparams: None, ..marked };
                context.handles.register_handle(id, view);
            }
        }
    }
}
