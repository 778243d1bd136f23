//! The steps that Burn runs.

use super::{
    call::take,
    failure::{Failure, Tensors},
    mended,
    run::{Run, Unfused},
    slot::Slot,
    tensor::{self, cube_tensor},
};
use crate::{
    counters,
    operation::{Meaning, Product, all_reduced},
    reason::Reason,
};
use burn_backend::ops::FloatTensorOps;
use burn_cubecl::{CubeBackend, fusion::CubeFusionHandle, kernel::prng::random_uniform};
use burn_ir::{BackendIr, CatOpIr, TensorIr};
use burn_std::DType;
use cubecl::server::Handle;
use kerf_compiler::{
    ir::strides::{Map, channels_last_order, pitch},
    program::{Buffer, Handed, KernelKind, Step},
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
        has_channels_last: bool,
        context: &mut Tensors,
        unfused: Unfused,
    ) {
        let operation = &self.trace.operations[position];
        self.send_jobs();
        operands
            .iter()
            .zip(operation.inputs())
            .for_each(|(operand, tensor)| self.register(operand, tensor, context));
        // With no other handle to an input, Burn can work in place.
        self.free(&step.freed);
        let lent = self.captured.as_mut().and_then(|captured| captured.lend(operation, context));
        let held = all_reduced(operation).and_then(|tensor| memory_to_copy_for_sending(context, tensor));
        let outcome = catch_unwind(AssertUnwindSafe(|| match &self.trace.meanings[position] {
            Meaning::Cat(cat) if has_channels_last => join_images(context, cat),
            _ => mended::run(operation, context, |context| unfused(position).run(context)),
        }));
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

    pub(super) fn conform(&mut self, step: &Step, layout: &Map) {
        let (from, to) = (step.inputs[0], step.outputs[0].buffer);
        let Buffer { dtype, shape, bytes, .. } = &self.executable.program.buffers[to];
        let conforms = |tensor: &CubeFusionHandle| {
            shape.contains(&0) || (tensor.tiles.is_none() && Map::new(shape, &tensor.strides) == *layout)
        };
        let copy = |tensor: &CubeFusionHandle| {
            let (client, strides) = (&self.device.client, layout.layout(*dtype, shape));
            let memory = client.empty(layout.span(shape).saturating_mul(dtype.size()).max(*bytes));
            let copy = self.device.tensor(memory.clone(), tensor.dtype, strides.strides());
            tensor::copy(tensor, &copy, shape);
            memory
        };
        self.slots[to] = match &self.slots[from] {
            Slot::Tensor(tensor) if !conforms(tensor) => catch_unwind(AssertUnwindSafe(|| copy(tensor)))
                .map_or_else(
                    |_| Slot::Failed(Failure::new("Burn could not copy a tensor".to_owned())),
                    Slot::Memory,
                ),
            slot => slot.clone(),
        };
    }

    /// Each of the program's draws takes one key, so `device.seed` decides the keys wherever the windows fall.
    pub(super) fn draw_key(&mut self, step: &Step) {
        let key = random_uniform([KEY_WORDS].into(), &self.device.id, 0.0, 1.0, DType::F32);
        self.slots[step.outputs[0].buffer] = Slot::Memory(key.handle);
    }
}

/// Burn's `cat` makes rows, so it is given the pieces with their channels last.
fn join_images(context: &mut Tensors, cat: &CatOpIr) {
    let order = channels_last_order(cat.out.shape.len());
    let place = |axis| order.iter().position(|&other| other == axis).expect("it has every axis");
    let piece = |piece: &TensorIr| {
        let piece = &context.tensors[&piece.id];
        let handle = context.handles.get_handle_ref(&piece.id).expect("it was just registered");
        CubeBackend::float_permute(cube_tensor(handle, &piece.shape), &order)
    };
    let joined = CubeBackend::float_cat(cat.tensors.iter().map(piece).collect(), place(cat.dim));
    let joined = CubeBackend::float_permute(joined, &(0..order.len()).map(place).collect::<Vec<_>>());
    context
        .handles
        .register_handle(context.tensors[&cat.out.id].id, CubeBackend::float_tensor_handle(joined));
}

/// All-reduce sends a buffer with its padding, so every rank needs the same. Burn sends a dense tensor as it is, and
/// copies any other into rows padded in its own way. Which one a rank has depends on the kernel that made it. With
/// a second handle held Burn always copies, and that is needless only for rows which it would not pad.
fn memory_to_copy_for_sending(context: &Tensors, tensor: &TensorIr) -> Option<Handle> {
    let tensor = &context.tensors[&tensor.id];
    let handle = context.handles.get_handle_ref(&tensor.id)?;
    let (row, alignment) = (*tensor.shape.last()?, handle.client.properties().memory.alignment as usize);
    (pitch(row, tensor.dtype.size(), alignment) != row).then(|| handle.handle.clone())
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
