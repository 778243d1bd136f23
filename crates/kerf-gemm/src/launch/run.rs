//! Launching a plan.

use crate::{
    bindings::Bindings,
    buffers::Buffers,
    error::{Error, Operand},
    kernel::{depthwise, fill, halo, hopper, mixed_input, pack, quantized, reduce, simt, tensor_op, vector},
    operand::computed::Computation,
    plan::{Plan, Tiling},
};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    DType, Device, Side,
    compile::Failure,
    global::Slabs,
    launch::{self, Queue},
};

/// Calls `enqueue`, whose kernels use `buffers`, and waits to hear that they were queued.
pub(crate) fn checked(
    client: &Client,
    buffers: &[Buffers],
    enqueue: impl Fn(&mut Queue) + Sync,
) -> Result<(), Failure> {
    let operands = buffers.iter().flat_map(|set| [Operand::A, Operand::B].map(|side| set.handle(side)));
    let inputs: Vec<_> = operands.chain(buffers.iter().flat_map(|set| set.inputs.iter().copied())).collect();
    let outputs: Vec<_> = buffers.iter().flat_map(|set| set.outputs).copied().collect();
    Queue::checked(client, &inputs, &outputs, enqueue)
}

impl Plan {
    /// Queues this plan on `client`, and waits to hear that it was queued, though not for it to run.
    ///
    /// # Errors
    ///
    /// The plan is for another device; a buffer is missing, too small or overlaps an output; or the
    /// device could not compile a kernel or find memory for the workspace. Every input stays readable.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        if self.device != Device::of(client) {
            return Err(Error::ForeignPlan);
        }
        buffers.check(&self.problem.gemm, client)?;
        Ok(checked(client, &[*buffers], |queue| self.queue(queue, buffers))?)
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the product.
    pub fn launch_again(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        buffers.check(&self.problem.gemm, client).map(|_| self.queue(&mut Queue::new(client), buffers))
    }

    /// `buffers` must have been checked against the problem.
    pub(crate) fn queue(&self, queue: &mut Queue, buffers: &Buffers) {
        self.queue_after(queue, buffers, None);
    }

    /// The same, where the kernel may first compute A.
    pub(crate) fn queue_after(
        &self,
        queue: &mut Queue,
        buffers: &Buffers,
        prologue: Option<(&Computation, &launch::Buffers)>,
    ) {
        let (problem, device, distribution) = (&*self.problem, &self.device, &self.distribution);
        if problem.is_empty() {
            return;
        }
        let (inputs, scales) = buffers.inputs.split_at(problem.inputs.len());
        let operands = &Side::BOTH.map(|side| {
            if problem.k == 0 || (side == Side::A && prologue.is_some()) {
                // Nothing is read, but an empty buffer cannot be bound, nor one that is also written.
                return queue.workspace(0);
            }
            let operand = &problem.operands[side];
            operand.packs.iter().fold(buffers.handle(operand.source).clone(), |from, copy| {
                let to = queue.workspace(copy.bytes);
                pack::launch(queue, copy, device, [&from, &to], scales.first().copied());
                to
            })
        });
        let partials = &match self.partials_bytes() {
            // It is never touched, and CUDA does not mind a buffer that is bound twice.
            0 if device.is_cuda => buffers.outputs[0].clone(),
            bytes => queue.workspace(bytes),
        };
        let packed = problem.unpack.as_ref().map(|unpack| queue.workspace(unpack.bytes));
        let packed: Option<[_; 1]> = packed.as_ref().map(|packed| [packed]);
        let (outputs, totals) = buffers.outputs.split_at(problem.outputs.len());
        let outputs = packed.as_ref().map_or(outputs, |packed| &packed[..]);
        let handles = operands.iter().chain(inputs.iter().chain(outputs).copied());
        let matrices = problem.operands.iter().map(|operand| &operand.matrices);
        let mut tensors = handles.zip(matrices.chain(&problem.inputs).chain(&problem.outputs));
        let is_huge = tensors.any(|(handle, matrices): (&Handle, _)| matrices.dtype.is_huge(handle))
            || scales.iter().any(|scales| DType::F16.is_huge(scales));

        let mut bindings = Bindings {
            problem,
            device,
            distribution,
            operands,
            inputs,
            scales,
            outputs,
            totals,
            scalars: buffers.scalars,
            prologue,
            partials,
            slab: 0,
            is_huge,
        };
        for slab in 0..Slabs(&problem.batch).count() {
            bindings.slab = slab;
            match &self.tiling {
                _ if fill::suits(&bindings) => fill::launch(queue, &bindings),
                Tiling::Simt(tiling) => simt::launch(queue, &bindings, *tiling),
                Tiling::TensorOp(tiling) => tensor_op::launch(queue, &bindings, *tiling),
                Tiling::Hopper(tiling) => hopper::launch(queue, &bindings, tiling),
                Tiling::Depthwise(code, _) => depthwise::launch(queue, &bindings, *code),
                Tiling::Halo(tiling) => halo::launch(queue, &bindings, tiling),
                Tiling::Quantized(code) => quantized::launch(queue, &bindings, *code),
                Tiling::MixedInput(tiling) => mixed_input::launch(queue, &bindings, tiling),
                Tiling::Vector(code, _) => vector::launch(queue, &bindings, *code),
            }
            if distribution.split_tiles > 0 {
                reduce::launch(queue, &bindings);
            }
        }
        if let Some(unpack) = &problem.unpack {
            pack::launch(queue, unpack, device, [outputs[0], buffers.outputs[0]], None);
        }
    }
}
