//! Keeping a failure to the tensors that depend on it.
//!
//! To Burn a window is one kernel: after a panic in it, or if one of its inputs holds an error, all that it
//! writes is lost. That can be the last step's update of the weights, or weights that are made on first use.
//! So nothing unwinds out of a window, and an operation whose input has failed passes that on instead of running.

use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::{ExecutionError, stream::Context};
use burn_ir::{TensorError, TensorIr};
use cubecl::server::Handle;
use lru::LruCache;
use std::{any::Any, cell::RefCell, num::NonZeroUsize};

type Tensors = Context<CubeFusionHandle>;

thread_local! {
    /// The buffers that were last found to have failed. Asking the device about every buffer would wait for it.
    static FAILED: RefCell<LruCache<usize, ()>> = RefCell::new(LruCache::new(NonZeroUsize::new(64).unwrap()));
}

/// Why a tensor has no values. Reading the tensor gives the cause.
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

    /// Asks the device of `tensor` about `buffer`.
    pub fn of_buffer(tensor: &CubeFusionHandle, buffer: &Handle) -> Option<Self> {
        tensor.client.check([buffer]).err()?;
        FAILED.with_borrow_mut(|failed| failed.put(number(buffer), ()));
        Some(Self::Buffer(Box::new(CubeFusionHandle { handle: buffer.clone(), ..tensor.clone() })))
    }

    /// The failure of the first of `inputs` that is known to have one.
    pub fn among<'a>(context: &Tensors, inputs: impl IntoIterator<Item = &'a TensorIr>) -> Option<Self> {
        if !context.handles.has_errors() && FAILED.with_borrow(LruCache::is_empty) {
            return None;
        }
        inputs.into_iter().find_map(|input| {
            let id = &context.tensors[&input.id].id;
            let Some(tensor) = context.handles.get_handle_ref(id) else {
                return context.handles.error(id).map(|error| Self::Error(error.propagated()));
            };
            let is_known = FAILED.with_borrow(|failed| failed.contains(&number(&tensor.handle)));
            is_known.then(|| Self::of_buffer(tensor, &tensor.handle))?
        })
    }

    /// What a panic in an operation on `inputs` means. Burn's tuners panic on a marked buffer.
    pub fn of_panic<'a>(
        context: &Tensors,
        inputs: impl IntoIterator<Item = &'a TensorIr>,
        panic: &(dyn Any + Send),
    ) -> Self {
        let marked = inputs.into_iter().find_map(|input| {
            let tensor = context.handles.get_handle_ref(&context.tensors[&input.id].id)?;
            Self::of_buffer(tensor, &tensor.handle)
        });
        marked.unwrap_or_else(|| {
            let message =
                panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
            Self::new(message.unwrap_or("an operation panicked").to_owned())
        })
    }

    /// Makes `outputs` fail in the same way.
    pub fn pass_to<'a>(&self, context: &mut Tensors, outputs: impl IntoIterator<Item = &'a TensorIr>) {
        for output in outputs {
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
}

fn number(buffer: &Handle) -> usize {
    buffer.memory.descriptor().id.value
}
