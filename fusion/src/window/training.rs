//! Following a training step, so that forward and backward are one window and the optimizer starts the next. A traced
//! function has just that window, so a replay and the plain loop then have the same program.

use crate::operation::{Function, Meaning, ONE, ViewKind, meaning, updated};
use burn_ir::{BaseOperationIr, MatmulOpIr, OperationIr, TensorId, TensorIr, TensorStatus};
use kerf_core::expr::Binary;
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
    /// Whether the element-wise operations at the window's end have scaled or added to an old state, as an optimizer's do.
    has_taken_state: bool,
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
        self.has_taken_state &= self.may_be_updating(operation, meaning);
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
                let is_old = |tensor: &TensorIr| {
                    tensor.status == TensorStatus::ReadWrite && !alive.contains(&tensor.id)
                };
                let accumulates =
                    !step.scalars.is_empty() || step.function == Function::Arithmetic(Binary::Add);
                self.has_taken_state |= self.has_seed && accumulates && step.tensors.iter().any(is_old);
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

    /// Whether an operation of this kind could be a part of the first update. A window that ended inside that could not
    /// give the old state back after a failed step.
    pub fn may_be_updating(&self, operation: &OperationIr, meaning: &Meaning) -> bool {
        self.has_seed
            && !meaning.is_product()
            && (!matches!(meaning, Meaning::Indexing(_)) || is_cat(operation))
    }

    pub fn is_loop(&self) -> bool {
        self.is_loop
    }

    /// Whether a loop's other steps may have products like `matmul`. The gradients of its inputs' weights come after all steps.
    pub fn may_repeat(&self, matmul: &MatmulOpIr) -> bool {
        self.is_loop || self.transposes.contains(&matmul.lhs.id)
    }

    pub fn has_taken_state(&self) -> bool {
        self.has_taken_state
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

    /// How many of `operations` come before the optimizer's, if they have a backward pass and end with an update. It is
    /// `None` if a part of that update may lie earlier, as where an optimizer reduces along an axis.
    pub fn before_optimizer(&self, operations: &[OperationIr]) -> Option<usize> {
        self.has_seed.then_some(())?;
        let mut start = operations.len() - 1;
        let mut needed = HashSet::<_>::from_iter(operations[start].outputs().map(|output| output.id));
        for (place, operation) in operations.iter().enumerate().rev() {
            let is_needed = operation.outputs().any(|output| needed.contains(&output.id));
            match meaning(operation) {
                // Backward may end with a view or a sum of two gradients, and no optimizer starts with those.
                Meaning::ElementWise(step) if is_needed && step.tensors.len() < 2 => start = place,
                Meaning::Reduce(reduce) if reduce.axes.is_some() => break,
                other if !self.may_be_updating(operation, &other) => break,
                _ => {}
            }
            needed.extend(operation.inputs().filter(|_| is_needed).map(|input| input.id));
        }
        let (step, update) = operations.split_at(start);
        let made =
            HashSet::<_>::from_iter(step.iter().flat_map(OperationIr::outputs).map(|tensor| tensor.id));
        let working = update.iter().filter(|operation| !matches!(operation, OperationIr::Drop(_)));
        let read = working.flat_map(OperationIr::inputs).map(|tensor| tensor.id);
        let gradients = HashSet::<_>::from_iter(read.filter(|id| made.contains(id)));
        (gradients.len() == 1).then_some(start)
    }

    fn base(&self, tensor: TensorId) -> TensorId {
        self.bases.get(&tensor).copied().unwrap_or(tensor)
    }

    fn is_of_input(&self, tensor: TensorId, alive: &HashSet<TensorId>) -> bool {
        !alive.contains(&tensor) || self.of_inputs.contains(&tensor)
    }
}

/// Kerf's optimizers make their first state with one.
fn is_cat(operation: &OperationIr) -> bool {
    matches!(operation, OperationIr::BaseFloat(BaseOperationIr::Cat(_)))
}
