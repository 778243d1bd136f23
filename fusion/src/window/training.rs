//! Following a training step, so that forward and backward are one window and the optimizer starts the next. A traced
//! function has just that window, so a replay and the plain loop then have the same program.

use crate::operation::{Function, Meaning, ONE, ViewKind, meaning, updated};
use burn_ir::{MatmulOpIr, OperationIr, TensorId, TensorStatus};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Default)]
pub struct Training {
    /// Results of layers that the next layer has read and the program still holds, as autodiff does for a weight's gradient.
    activations: HashSet<TensorId>,
    /// Whether the window has had the 1 that a backward pass starts from.
    has_seed: bool,
    /// Views that exchange the rows and the columns. Each gradient of a matmul has one.
    transposes: HashSet<TensorId>,
    /// Element-wise functions of other windows' tensors, such as a decayed weight.
    of_inputs: HashSet<TensorId>,
    /// The tensor that each view is of, and those that matmuls have had on their right before the seed and after it.
    bases: HashMap<TensorId, TensorId>,
    weights: HashSet<(TensorId, bool)>,
    /// Whether one of those has come again. An unrolled loop would make a new long window for each length.
    is_loop: bool,
}

impl Training {
    /// `alive` are the window's own tensors, and `is_waiting` says whether one is a matmul's result after its epilogue.
    pub fn follow(
        &mut self,
        operation: &OperationIr,
        meaning: &Meaning,
        alive: &HashSet<TensorId>,
        is_waiting: impl Fn(TensorId) -> bool,
    ) {
        match meaning {
            Meaning::Matmul(MatmulOpIr { lhs, rhs, .. }) => {
                self.activations.extend(is_waiting(lhs.id).then_some(lhs.id));
                self.is_loop |= !self.weights.insert((self.base(rhs.id), self.has_seed));
            }
            Meaning::View(view) => {
                self.bases.insert(view.out.id, self.base(view.input.id));
                let moves_columns =
                    matches!(&view.kind, ViewKind::Permute(axes) if axes.last() != axes.iter().max());
                if moves_columns || self.transposes.contains(&view.input.id) {
                    self.transposes.insert(view.out.id);
                }
            }
            Meaning::ElementWise(step) => {
                self.has_seed |= step.function == Function::Constant(1.0) && step.out.shape[..] == [ONE];
                if step.tensors.first().is_some_and(|first| self.is_of_input(first.id, alive)) {
                    self.of_inputs.insert(step.out.id);
                }
            }
            _ => {}
        }
        for input in operation.inputs().filter(|input| input.status == TensorStatus::ReadWrite) {
            self.activations.remove(&input.id);
        }
    }

    /// Whether the step goes on with `matmul`, so that the window had better not end before it.
    pub fn passes(&self, matmul: &MatmulOpIr) -> bool {
        let is_gradient =
            self.has_seed && [&matmul.lhs, &matmul.rhs].iter().any(|side| self.transposes.contains(&side.id));
        !self.is_loop && (is_gradient || !self.activations.is_empty())
    }

    /// What `operation` makes, if it looks like an update of a weight from outside the window.
    pub fn updated(
        &self,
        previous: Option<&OperationIr>,
        operation: &OperationIr,
        meaning: &Meaning,
        alive: &HashSet<TensorId>,
    ) -> Option<TensorId> {
        let is_of_weight = match meaning {
            Meaning::ElementWise(step) => {
                step.tensors.first().is_some_and(|old| self.is_of_input(old.id, alive))
            }
            _ => true,
        };
        updated(previous, operation, meaning).filter(|_| is_of_weight)
    }

    /// How many of `operations` come before the optimizer's, if they have a backward pass and end with an update.
    pub fn before_optimizer(&self, operations: &[OperationIr]) -> Option<usize> {
        let (update, earlier) = operations.split_last().filter(|_| self.has_seed)?;
        let mut needed = HashSet::<_>::from_iter(update.inputs().map(|input| input.id));
        let mut start = earlier.len();
        for (place, operation) in earlier.iter().enumerate().rev() {
            // Backward may end with a view or a sum of two gradients, and no optimizer starts with those.
            let may_start = match meaning(operation) {
                Meaning::Drop => continue,
                _ if operation.outputs().all(|output| !needed.contains(&output.id)) => break,
                Meaning::ElementWise(step) => step.tensors.len() < 2,
                Meaning::Reduce(reduce) if reduce.axes.is_none() => false,
                Meaning::View(_) => false,
                _ if matches!(operation, OperationIr::BaseFloat(burn_ir::BaseOperationIr::Cat(_))) => false,
                _ => break,
            };
            needed.extend(operation.inputs().map(|input| input.id));
            start = if may_start { place } else { start };
        }
        Some(start).filter(|&start| start > 0)
    }

    fn base(&self, tensor: TensorId) -> TensorId {
        self.bases.get(&tensor).copied().unwrap_or(tensor)
    }

    fn is_of_input(&self, tensor: TensorId, alive: &HashSet<TensorId>) -> bool {
        !alive.contains(&tensor) || self.of_inputs.contains(&tensor)
    }
}
