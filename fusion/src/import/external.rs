//! The work that Burn does in the middle of a program, and the tensors that pass between Burn and Kerf.

use super::{
    importer::{Importer, dtype},
    work::BurnsWork,
};
use crate::{
    operation::{Meaning, describe},
    reason::Reason,
};
use burn_ir::{BaseOperationIr::Empty, ModuleOperationIr, OperationIr, TensorIr};
use kerf_compiler::ir::{Effect, External, Handover, Op, Order, Size, View};
use std::sync::Arc;

impl Importer<'_> {
    /// Adds external work. Its results must be added next.
    pub(super) fn external(&mut self, work: BurnsWork, operands: Vec<(View, Handover)>) -> View {
        let (name, is_counted, effect, order) = match work {
            BurnsWork::Operation(position, _) => {
                let (operation, meaning) = (&self.trace.operations[position], &self.trace.meanings[position]);
                let is_barrier = matches!(meaning, Meaning::Other { is_barrier: true });
                let is_empty = |out: &TensorIr| self.sizes.shape(out).contains(&Size::ZERO);
                // `Tensor::inplace` makes an empty tensor that nothing reads.
                let is_unfilled = matches!(
                    operation,
                    OperationIr::BaseFloat(Empty(_))
                        | OperationIr::BaseInt(Empty(_))
                        | OperationIr::BaseBool(Empty(_))
                );
                let harmless = if is_unfilled { Effect::None } else { Effect::MayDraw };
                let effect = if is_barrier { Effect::Barrier } else { harmless };
                let is_counted =
                    is_barrier || !(matches!(meaning, Meaning::View(_)) || operation.outputs().all(is_empty));
                let order = if is_channels_last(operation) { Order::ChannelsLast } else { Order::Rows };
                (describe(operation), is_counted, effect, order)
            }
            BurnsWork::Dequantize(_) => ("Dequantize".to_owned(), true, Effect::None, Order::Rows),
            BurnsWork::Quantize(..) => ("Quantize".to_owned(), true, Effect::None, Order::Dense),
            BurnsWork::Unpack => ("unpack".to_owned(), false, Effect::None, Order::Dense),
            BurnsWork::Key => ("random key".to_owned(), false, Effect::DrawsKey, Order::Dense),
        };
        let (operands, handovers): (Vec<_>, _) = operands.into_iter().unzip();
        let external = External { id: self.burns.len(), name, is_counted, effect, handovers, order };
        self.burns.push(work);
        self.builder.add(Op::External(Arc::new(external)), operands, &[])
    }

    pub(super) fn leave_to_burn(&mut self, position: usize, reason: Option<Reason>) {
        let operation = &self.trace.operations[position];
        let operands = operation.inputs().map(|input| self.export(input)).collect();
        let work = self.external(BurnsWork::Operation(position, reason), operands);
        operation.outputs().for_each(|output| self.result(&work, output));
    }

    /// Makes `tensor` the next result of `work`.
    pub(super) fn result(&mut self, work: &View, tensor: &TensorIr) {
        let view = self.builder.result(work, dtype(tensor), &self.sizes.shape(tensor), None);
        let entry = self.of_burns(tensor, view);
        self.entries.insert(tensor.id, entry);
    }

    /// A tensor as Burn can take it. It may be broadcast only where Burn's own would be.
    pub(super) fn export(&mut self, tensor: &TensorIr) -> (View, Handover) {
        let entry = self.entries.get_mut(&tensor.id).expect("a tensor is made before it is read");
        if entry.is_burns {
            return (entry.view.clone(), Handover::Unchanged);
        }
        let stored = entry.stored.get_or_insert_with(|| self.builder.storable(&entry.view, dtype(tensor)));
        (stored.clone(), if entry.is_expanded { Handover::Broadcast } else { Handover::Whole })
    }
}

fn is_channels_last(operation: &OperationIr) -> bool {
    use ModuleOperationIr::*;
    matches!(
        operation,
        OperationIr::Module(
            Conv1d(_)
                | Conv1dXBackward(_)
                | Conv1dWeightBackward(_)
                | Conv2d(_)
                | Conv2dXBackward(_)
                | Conv2dWeightBackward(_)
                | Conv3d(_)
                | ConvTranspose2d(_)
                | AvgPool2d(_)
                | AvgPool2dBackward(_)
                | AdaptiveAvgPool2d(_)
                | AdaptiveAvgPool2dBackward(_)
                | MaxPool2d(_)
                | MaxPool2dWithIndices(_)
                | MaxPool2dWithIndicesBackward(_)
                | Interpolate(_)
                | InterpolateBackward(_)
        )
    )
}
