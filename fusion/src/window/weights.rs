//! Following what may be attention's weights, or the gradient of its scores. Only the end of such a tensor shows that
//! it need not be stored, so a window waits for that.

use crate::operation::{ElementWise, Function, Meaning, ONE};
use burn_ir::{OperationIr, TensorId, TensorIr, TensorStatus};
use kerf_core::expr::{Binary, Unary};
use std::collections::HashSet;

#[derive(Clone, Default)]
pub struct Weights {
    /// The last exponential: its argument and its result.
    exponential: Option<[TensorId; 2]>,
    /// The arguments of those that became a batch of softmaxes. Backward takes their exponentials again.
    shifted_scores: HashSet<TensorId>,
    /// Those softmaxes and exponentials, the products of two batches, and what comes of them element by element, while the program holds them.
    alive: HashSet<TensorId>,
}

impl Weights {
    pub fn are_alive(&self) -> bool {
        !self.alive.is_empty()
    }

    /// `statistics` are the tensors that have one number for each row.
    pub fn follow(&mut self, operation: &OperationIr, meaning: &Meaning, statistics: &HashSet<TensorId>) {
        let is_marked = |id| self.alive.contains(&id) || self.shifted_scores.contains(&id);
        let inherits = operation.inputs().any(|input| is_marked(input.id));
        let made = match meaning {
            Meaning::ElementWise(step) => {
                (self.ends_softmax(step, statistics) || inherits).then_some(step.out.id)
            }
            // Where forward ran in an earlier window, this is the first sign of attention's backward.
            Meaning::Matmul(matmul) => {
                [&matmul.lhs, &matmul.rhs].into_iter().all(is_batch).then_some(matmul.out.id)
            }
            Meaning::View(view) => inherits.then_some(view.out.id),
            _ => None,
        };
        self.alive.extend(made);
        for input in operation.inputs().filter(|input| input.status == TensorStatus::ReadWrite) {
            self.alive.remove(&input.id);
        }
    }

    fn ends_softmax(&mut self, step: &ElementWise, statistics: &HashSet<TensorId>) -> bool {
        match (step.function, &step.tensors[..], self.exponential) {
            (Function::Unary(Unary::Exp), [shifted], _) if !statistics.contains(&shifted.id) => {
                self.exponential = Some([shifted.id, step.out.id]);
                false
            }
            (Function::Arithmetic(Binary::Div), [terms, sum], Some([shifted, exponential]))
                if terms.id == exponential && statistics.contains(&sum.id) && terms.shape.len() > 2 =>
            {
                self.shifted_scores.insert(shifted);
                true
            }
            _ => false,
        }
    }
}

fn is_batch(matrices: &TensorIr) -> bool {
    matrices.shape.iter().rev().skip(2).any(|&length| length != ONE)
}
