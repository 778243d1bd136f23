//! The values of Kerf's own [notes](Note).

use super::importer::{Importer, dtype};
use crate::operation::Note;
use burn_ir::TensorIr;
use kerf_compiler::ir::{Handover, Op};

impl Importer<'_> {
    pub(super) fn note(&mut self, note: Note, tensors: &[TensorIr]) {
        match note {
            Note::Omit | Note::Keep | Note::Round => {}
            Note::Resume => self.builder.graph.repeated = self.builder.origin,
            Note::Key => self.next_key = Some(self.view(&tensors[0])),
            Note::KeepKeys => {
                for key in tensors.iter().filter_map(|tensor| self.keys.get(&tensor.id)) {
                    self.builder.add(
                        Op::Output { handover: Handover::Private, owner: 0 },
                        [key.clone()],
                        &[],
                    );
                }
            }
            Note::Remember => tensors.iter().for_each(|tensor| {
                // Burn may have run the matmul.
                let view = self.view(tensor);
                if matches!(self.builder.graph[&view].op, Op::Product { .. }) {
                    self.builder.add(Op::Remember, [view], &[]);
                }
            }),
            Note::Recall => {
                let operands = Vec::from_iter(
                    tensors.iter().map(|tensor| self.builder.storable(&self.view(tensor), dtype(tensor))),
                );
                self.builder.with_dtype(dtype(&tensors[0]), |builder| builder.add(Op::Recall, operands, &[]));
            }
        }
    }
}
