//! The steps that Burn runs.

use super::{
    call::take,
    failure::{Failure, Tensors},
    mended,
    run::{Run, Unfused, register},
    slot::Slot,
};
use crate::{
    counters,
    operation::{Product, all_reduced},
    reason::Reason,
};
use burn_cubecl::kernel::prng::random_uniform;
use burn_ir::TensorIr;
use burn_std::DType;
use cubecl::server::Handle;
use kerf_compiler::{
    ir::strides::pitch,
    program::{Handed, KernelKind, Step},
};
use kerf_nn::random::KEY_WORDS;
use std::panic::{AssertUnwindSafe, catch_unwind};

impl Run<'_> {
    /// Counts a product that is left to Burn for a `reason`. If the operation must not run, this fails its results.
    pub(super) fn may_run_on_burn(
        &mut self,
        step: &Step,
        position: usize,
        reason: Option<&Reason>,
        context: &Tensors,
    ) -> bool {
        let operation = &self.trace.operations[position];
        let failure = match (step.inputs.iter().find_map(|&input| self.slots[input].failure()), reason) {
            (Some(failure), _) => failure.clone(),
            (_, None) => return true,
            (_, Some(reason @ Reason::Shapes(_))) => {
                Failure::new(format!("`attention` cannot run, because {reason}"))
            }
            (_, Some(reason)) => {
                let Product { kind, operands } = Product::of(operation).expect("only a product has a reason");
                let product =
                    Product { kind, operands: operands.map(|side| context.tensors[&side.id].clone()) };
                counters::fell_back(&product, reason);
                if kind != KernelKind::Gemm || !self.device.settings.is_strict {
                    return true;
                }
                Failure::new(format!("{product} cannot run on Kerf, because {reason} (strict mode)"))
            }
        };
        self.fail(step, &failure);
        false
    }

    pub(super) fn run_on_burn(
        &mut self,
        step: &Step,
        position: usize,
        operands: &[Handed],
        context: &mut Tensors,
        unfused: Unfused,
    ) {
        let operation = &self.trace.operations[position];
        self.send_jobs();
        operands
            .iter()
            .zip(operation.inputs())
            .for_each(|(operand, tensor)| register(self.tensor(operand, tensor.dtype), tensor, context));
        // With no other handle to an input, Burn can work in place.
        self.free(&step.freed);
        let lent = self.captured.as_mut().and_then(|captured| captured.lend(operation, context));
        let held = all_reduced(operation).and_then(|tensor| memory_to_copy_for_sending(context, tensor));
        let run = || mended::run(operation, context, |context| unfused(position).run(context));
        let outcome = catch_unwind(AssertUnwindSafe(run));
        drop(held);
        if let Some((captured, lent)) = self.captured.as_mut().zip(lent) {
            captured.take_back(lent, operation, context);
        }

        let failure =
            outcome.err().map(|panic| Failure::of_panic(self.device, context, operation.inputs(), &*panic));
        for input in operation.inputs().filter(|input| self.trace.consumed.contains(&input.id)) {
            context.handles.remove_handle(context.tensors[&input.id].id);
        }
        for (output, tensor) in step.outputs.iter().zip(operation.outputs()) {
            let slot = take(self.device, context, tensor, true);
            self.slots[output.buffer] = failure.clone().map_or(slot, Slot::Failed);
        }
    }

    /// Each of the program's draws takes one key, so `device.seed` decides the keys wherever the windows fall.
    pub(super) fn draw_key(&mut self, step: &Step) {
        let key = random_uniform([KEY_WORDS].into(), &self.device.id, 0.0, 1.0, DType::F32);
        self.slots[step.outputs[0].buffer] = Slot::Memory(key.handle);
    }
}

/// All-reduce sends a buffer with its padding, so every rank needs the same. Burn sends a dense tensor as it is, and
/// copies any other into rows padded in its own way. Which one a rank has depends on the kernel that made it. With
/// a second handle held Burn always copies, and that is needless only for rows which it would not pad.
fn memory_to_copy_for_sending(context: &Tensors, tensor: &TensorIr) -> Option<Handle> {
    let tensor = &context.tensors[&tensor.id];
    let handle = context.handles.get_handle_ref(&tensor.id)?;
    let (row, alignment) = (*tensor.shape.last()?, handle.client.properties().memory.alignment as usize);
    (pitch(row.into(), tensor.dtype.size(), alignment) != row).then(|| handle.handle.clone())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixture::{Stream, test_device};

    #[test]
    fn a_dense_tensor_is_sent_as_it_is_only_if_burn_would_not_pad_it() {
        let device = test_device(|_| ());
        for (columns, as_it_is) in [(3, false), (7, false), (8, true), (768, true), (769, false)] {
            let gradient = Stream::default().input([2, columns]);
            let mut context = Tensors {
                tensors: [(gradient.id, gradient.clone())].into_iter().collect(),
                handles: Default::default(),
                scalars: Default::default(),
                shapes_relative2global: Default::default(),
                ranges: Vec::new(),
            };
            let memory = device.client.empty(2 * columns * size_of::<f32>());
            device.client.check([&memory]).unwrap();
            context
                .handles
                .register_handle(gradient.id, device.tensor(memory, gradient.dtype, &[columns, 1]));
            let _held = memory_to_copy_for_sending(&context, &gradient);
            let can_send = context.handles.get_handle_ref(&gradient.id).unwrap().handle.can_mut();
            assert_eq!(can_send, as_it_is, "{columns} columns");
        }
    }
}
