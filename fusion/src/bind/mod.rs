//! Running a program with one call's handles and scalars. This is all that happens on every step.

mod burn;
mod call;
mod capture;
mod deferred;
mod enqueue;
mod forecast;
mod host;
mod kernels;
mod mended;
mod quantized;

pub use call::call;
pub use capture::{Captured, Successor, successors};
pub use forecast::compile_ahead;

use crate::{
    claim::Claim,
    coverage::Coverage,
    failure::Failure,
    graph::Export,
    program::{Program, Step, Work},
};
use burn_cubecl::fusion::{CubeFusionHandle, FallbackOperation};
use cubecl::server::Handle;
use deferred::Job;
use kerf_core::compile::is_out_of_memory;
use std::{cell::LazyCell, sync::Arc};

pub use crate::failure::Tensors;
/// Builds Burn's own form of the operation at a position of the claim.
pub type Unfused<'a> = &'a dyn Fn(usize) -> Box<dyn FallbackOperation>;

/// What a buffer of the program has.
#[derive(Clone, Default)]
pub enum Slot {
    #[default]
    Empty,
    /// From Burn.
    Tensor(Box<CubeFusionHandle>),
    Memory(Handle),
    Failed(Failure),
}

/// One run of a program.
pub struct Run<'a> {
    pub coverage: &'a Arc<Coverage>,
    pub claim: &'a Claim,
    pub program: &'a Arc<Program>,
    pub slots: Vec<Slot>,
    pub scalars: Vec<f32>,
    /// Launches that are yet to be sent to the device's thread.
    pub jobs: Vec<Job>,
    /// Set if a captured graph reads one of its inputs.
    pub captured: Option<Captured>,
}

impl Run<'_> {
    pub fn run(mut self, context: &mut Tensors, unfused: Unfused) -> Option<Captured> {
        let program = self.program;
        // Backward runs out of memory for the same reason as its forward did.
        let advises = program.could_store_less
            || self.slots.iter().filter_map(Slot::failure).any(Failure::is_of_stored_scores);
        self.slots.resize(program.buffers.len(), Slot::Empty);
        self.free(&program.unread);
        for (number, step) in program.steps.iter().enumerate() {
            match &step.work {
                Work::Burn(operation) => self.run_on_burn(step, operation, context, unfused),
                Work::Conform(layout) => self.conform(step, layout),
                Work::Convert(conversion) => self.convert(step, *conversion),
                Work::Scales => self.find_scales(step),
                Work::Key => self.draw_key(step),
                _ => self.launch(number),
            }
            self.free(&step.freed);
        }
        self.send_jobs();
        if advises {
            self.advise();
        }
        program.results.iter().for_each(|result| self.register(result, context));
        self.captured
    }

    /// Gives the results that found no memory an error which names the remedy.
    fn advise(&mut self) {
        let client = &self.coverage.client;
        let lacks_memory = |slot: &Slot| {
            let memory = match slot {
                Slot::Memory(memory) => memory,
                Slot::Failed(Failure::Buffer(marked)) => &marked.handle,
                _ => return false,
            };
            client.check([memory]).is_err_and(|error| is_out_of_memory(&error))
        };
        let advice = LazyCell::new(|| Failure::of_stored_scores(self.coverage));
        for slot in self.slots.iter_mut().filter(|slot| lacks_memory(slot)) {
            advice.iter().for_each(|advice| *slot = Slot::Failed(advice.clone()));
        }
    }

    /// This comes before any other work for the device.
    fn send_jobs(&mut self) {
        deferred::send(std::mem::take(&mut self.jobs), self.program, self.coverage);
    }

    /// Makes a buffer one of Burn's tensors.
    fn register(&self, export: &Export, context: &mut Tensors) {
        let id = context.tensors[&export.tensor.id].id;
        let tensor = match (&self.slots[export.value], &export.strides) {
            (Slot::Failed(failure), _) => return failure.pass_to(context, &export.tensor),
            (Slot::Tensor(tensor), None) => CubeFusionHandle::clone(tensor),
            (slot, strides) => {
                let strides = strides.as_deref().expect("only a tensor from Burn goes back as it is");
                self.coverage.tensor(slot.memory().clone(), export.tensor.dtype, strides)
            }
        };
        context.handles.register_handle(id, tensor);
    }

    fn fail(&mut self, step: &Step, failure: &Failure) {
        step.outputs.iter().for_each(|output| self.slots[output.buffer] = Slot::Failed(failure.clone()));
    }

    fn free(&mut self, buffers: &[usize]) {
        buffers.iter().for_each(|&buffer| self.slots[buffer] = Slot::Empty);
    }
}

impl Slot {
    fn memory(&self) -> &Handle {
        match self {
            Self::Tensor(tensor) => &tensor.handle,
            Self::Memory(handle) => handle,
            Self::Empty | Self::Failed(_) => unreachable!("a buffer is written before it is read"),
        }
    }

    fn failure(&self) -> Option<&Failure> {
        if let Self::Failed(failure) = self { Some(failure) } else { None }
    }
}
