//! Launching a plan.

use crate::{
    bindings::Bindings,
    buffers::Buffers,
    error::{Error, Operand},
    plan::Plan,
};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    DType, Device, Side,
    compile::{self, Failure, Urgency},
    launch::Queue,
};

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
        self.launch_checked(client, buffers).map_err(Error::of_launch)
    }

    /// Queues a plan that has run on `client`, without waiting.
    #[doc(hidden)]
    pub fn launch_again(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        buffers.check(&self.problem.gemm, client)?;
        self.enqueue(&mut Queue::Device(client), buffers);
        Ok(())
    }

    /// Starts to compile its kernels in the background, where that can be done.
    pub(crate) fn start_compiling(&self, client: &Client, urgency: Urgency) {
        if compile::compiles_ahead(client) {
            compile::start(client, self.kernels(client), urgency);
        }
    }

    /// The kernels of one launch, for a compiler to inspect. Any client will do, and nothing runs.
    #[doc(hidden)]
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| self.enqueue_dry(queue))
    }

    /// With workspaces in place of the caller's buffers.
    pub(crate) fn enqueue_dry(&self, queue: &mut Queue) {
        let gemm = &self.problem.gemm;
        let handles: Vec<_> =
            gemm.tensors().map(|(_, layout)| queue.workspace(layout.buffer_bytes())).collect();
        let handles: Vec<_> = handles.iter().collect();
        let (inputs, outputs) = handles[2..].split_at(gemm.input_buffers());
        let scalars = vec![0.0; gemm.epilogue.scalars()];
        self.enqueue(
            queue,
            &Buffers::new(handles[0], handles[1], outputs).with_inputs(inputs).with_scalars(&scalars),
        );
    }

    /// `buffers` must have been checked against the problem.
    pub(super) fn launch_checked(&self, client: &Client, buffers: &Buffers) -> Result<(), Failure> {
        if self.problem.is_empty() {
            return Ok(());
        }
        let operands = [Operand::A, Operand::B].map(|operand| buffers.handle(operand));
        let inputs = [&operands, buffers.inputs].concat();
        Queue::checked(client, &inputs, buffers.outputs, |queue| self.enqueue(queue, buffers))
    }

    /// `buffers` must have been checked against the problem.
    pub(crate) fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        let (Some(specs), problem) = (&self.specs, &*self.problem) else { return };
        let (inputs, scales) = buffers.inputs.split_at(problem.inputs.len());
        let (scales, scalars) = (scales.first().copied(), buffers.scalars);
        let operands = Side::BOTH.map(|side| {
            if problem.k == 0 {
                // Nothing is read, but an empty buffer cannot be bound.
                return queue.workspace(0);
            }
            let source = buffers.handle(problem.operands[side].source).clone();
            specs.packs[side].iter().fold(source, |from, pack| pack.launch(queue, &from, scales))
        });
        let partials = match specs.partials_bytes {
            // It is never touched, and CUDA does not mind a buffer that is bound twice.
            0 if self.device.is_cuda => buffers.outputs[0].clone(),
            bytes => queue.workspace(bytes),
        };
        let packed = problem.unpack.as_ref().map(|unpack| queue.workspace(unpack.bytes));
        let packed: Option<[_; 1]> = packed.as_ref().map(|packed| [packed]);
        let outputs = packed.as_ref().map_or(buffers.outputs, |packed| &packed[..]);
        let handles = operands.iter().chain(inputs.iter().chain(outputs).copied());
        let matrices = problem.operands.iter().map(|operand| &operand.matrices);
        let mut tensors = handles.zip(matrices.chain(&problem.inputs).chain(&problem.outputs));
        let is_huge = tensors.any(|(handle, matrices): (&Handle, _)| matrices.dtype.is_huge(handle))
            || scales.is_some_and(|scales| DType::F16.is_huge(scales));

        for slab in 0..specs.slabs {
            let bindings = Bindings {
                problem,
                operands: &operands,
                inputs,
                scales,
                outputs,
                scalars,
                partials: &partials,
                slab,
                is_huge,
            };
            specs.gemm.launch(queue, &bindings);
            if let Some(reduce) = &specs.reduce {
                reduce.launch(queue, &bindings);
            }
        }
        specs
            .unpack
            .iter()
            .for_each(|unpack| unpack.launch_into(queue, outputs[0], None, buffers.outputs[0]));
    }
}
