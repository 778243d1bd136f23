//! Keeping a failure to the tensors that depend on it.
//!
//! To Burn a window is one kernel: after a panic in it, or if one of its inputs holds an error, all that it
//! writes is lost. That can be the last step's update of the weights, or weights that are made on first use.
//! So nothing unwinds out of a window, and an operation whose input has failed passes that on instead of running.

use crate::{coverage::Coverage, tensor::allocation};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_fusion::{ExecutionError, stream::Context};
use burn_ir::{TensorError, TensorIr};
use burn_std::DType;
use cubecl::server::Handle;
use kerf_core::launch::mark_unwritten_by;
use lru::LruCache;
use std::{any::Any, cell::RefCell, num::NonZeroUsize};

pub type Tensors = Context<CubeFusionHandle>;

thread_local! {
    /// The buffers that were last found to have failed. Asking the device about every buffer would wait for it.
    /// Each has whether its error is [about stored scores](Failure::of_stored_scores).
    static FAILED: RefCell<LruCache<usize, bool>> = RefCell::new(LruCache::new(NonZeroUsize::new(64).unwrap()));
}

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
    pub fn of_buffer(coverage: &Coverage, buffer: &Handle) -> Option<Self> {
        Self::of_tensor(&coverage.tensor(buffer.clone(), DType::F32, &[]))
    }

    /// A failure for want of memory that says how fused attention would need less.
    pub fn of_stored_scores(coverage: &Coverage) -> Option<Self> {
        const NAME: &str = "in place of one that could not allocate its memory, where attention must store its scores. \
            Call burn_kerf::materialize(&model) before a model's first step, keep no attention weights, and read no \
            tensor between forward and backward";
        let marked = coverage.client.empty(size_of::<u64>());
        mark_unwritten_by(&coverage.client, &[&marked], NAME);
        FAILED.with_borrow_mut(|failed| failed.put(allocation(&marked), true));
        Self::of_buffer(coverage, &marked)
    }

    pub fn is_of_stored_scores(&self) -> bool {
        let Self::Buffer(marked) = self else { return false };
        FAILED.with_borrow(|failed| failed.peek(&allocation(&marked.handle)) == Some(&true))
    }

    /// The failure of `tensor`, if it is known to have one.
    pub fn known(tensor: &CubeFusionHandle) -> Option<Self> {
        FAILED
            .with_borrow(|failed| !failed.is_empty() && failed.contains(&allocation(&tensor.handle)))
            .then(|| Self::of_tensor(tensor))?
    }

    fn of_tensor(tensor: &CubeFusionHandle) -> Option<Self> {
        tensor.client.check([&tensor.handle]).err()?;
        FAILED.with_borrow_mut(|failed| _ = failed.get_or_insert(allocation(&tensor.handle), || false));
        Some(Self::Buffer(Box::new(tensor.clone())))
    }

    /// What a panic in an operation on `inputs` means. Burn's tuners panic on a marked buffer.
    pub fn of_panic<'a>(
        context: &Tensors,
        inputs: impl IntoIterator<Item = &'a TensorIr>,
        panic: &(dyn Any + Send),
    ) -> Self {
        let marked = inputs.into_iter().find_map(|input| {
            Self::of_tensor(context.handles.get_handle_ref(&context.tensors[&input.id].id)?)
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
