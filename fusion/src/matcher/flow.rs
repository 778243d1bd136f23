//! Who makes and who reads each tensor of a window.

use crate::operation::{Meaning, meaning};
use burn_ir::{OperationIr, TensorId, TensorStatus};
use std::collections::HashMap;

pub struct Flow<'a> {
    pub operations: &'a [OperationIr],
    pub meanings: Vec<Meaning>,
    makers: HashMap<TensorId, usize>,
    readers: HashMap<TensorId, Vec<usize>>,
}

impl<'a> Flow<'a> {
    pub fn new(operations: &'a [OperationIr]) -> Self {
        let mut flow = Self {
            operations,
            meanings: operations.iter().map(meaning).collect(),
            makers: HashMap::new(),
            readers: HashMap::new(),
        };
        for (position, operation) in operations.iter().enumerate() {
            flow.makers.extend(operation.outputs().map(|tensor| (tensor.id, position)));
            operation.inputs().for_each(|tensor| flow.readers.entry(tensor.id).or_default().push(position));
        }
        flow
    }

    pub fn maker(&self, tensor: TensorId) -> Option<usize> {
        self.makers.get(&tensor).copied()
    }

    /// The operations that read `tensor`, if the window sees the end of its life. A drop is no read.
    pub fn all_readers(&self, tensor: TensorId) -> Option<Vec<usize>> {
        let readers = self.readers.get(&tensor)?;
        let ends = |&position: &usize| {
            self.operations[position]
                .inputs()
                .any(|input| input.id == tensor && input.status == TensorStatus::ReadWrite)
        };
        let reads = |position: &usize| !matches!(self.meanings[*position], Meaning::Drop);
        readers.iter().any(ends).then(|| readers.iter().copied().filter(reads).collect())
    }

    /// The one operation that reads `tensor`, if nothing else ever can.
    pub fn only_reader(&self, tensor: TensorId) -> Option<usize> {
        match self.all_readers(tensor)?[..] {
            [reader] => Some(reader),
            _ => None,
        }
    }

    pub fn drop_of(&self, tensor: TensorId) -> Option<usize> {
        self.readers
            .get(&tensor)?
            .iter()
            .copied()
            .find(|&position| matches!(self.meanings[position], Meaning::Drop))
    }

    /// The chain of views that ends in `tensor`.
    pub fn views_behind(&self, mut tensor: TensorId) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let position = self.maker(tensor)?;
            let Meaning::View(view) = &self.meanings[position] else { return None };
            tensor = view.input.id;
            Some(position)
        })
    }
}
