//! burn-train's traits, so that a learner takes a wrapped model.

use super::{Jit, Parts, Traced};
use burn::{
    module::Module,
    optim::{
        GradientsParams, ModuleOptimizer, MultiGradientsParams,
        lr_scheduler::module_lr_scheduler::ModuleLearningRate,
    },
    train::{
        ClassificationOutput, InferenceStep, MultiLabelClassificationOutput, RegressionOutput,
        SequenceOutput, TrainOutput, TrainStep,
    },
};
use burn_backend::{TensorMetadata, ops::FloatTensorOps};
use burn_dispatch::Dispatch;

impl<M: Module + TrainStep<Input: Traced, Output: Traced>> TrainStep for Jit<M> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: M::Input) -> TrainOutput<M::Output> {
        let (grads, item) = self.call(item, |model, item| {
            let TrainOutput { grads, item } = model.step(item);
            (grads, Detached(item))
        });
        TrainOutput { grads, item: item.0 }
    }

    fn optimize(
        self,
        optimizer: &mut ModuleOptimizer,
        rate: ModuleLearningRate,
        gradients: GradientsParams,
    ) -> Self {
        self.with(|model| model.optimize(optimizer, rate, gradients))
    }

    fn optimize_multi(
        self,
        optimizer: &mut ModuleOptimizer,
        rate: ModuleLearningRate,
        gradients: MultiGradientsParams,
    ) -> Self {
        self.with(|model| model.optimize_multi(optimizer, rate, gradients))
    }
}

impl<M: Module + InferenceStep<Input: Traced, Output: Traced>> InferenceStep for Jit<M> {
    type Input = M::Input;
    type Output = M::Output;

    fn step(&self, item: M::Input) -> M::Output {
        self.call(item, M::step)
    }
}

/// A step's output, which only metrics read. Its backward pass is over, so it needs no graph.
struct Detached<T>(T);

impl<T: Traced> Traced for Detached<T> {
    fn take_apart(self, parts: &mut Parts) {
        let before = parts.leaves.len();
        self.0.take_apart(parts);
        parts.leaves.iter_mut().skip(before).filter(|leaf| leaf.tensor.dtype().is_float()).for_each(|leaf| {
            leaf.tensor = Dispatch::float_detach(leaf.tensor.clone());
        });
    }

    fn put_together(parts: &mut Parts) -> Self {
        Self(T::put_together(parts))
    }
}

macro_rules! outputs {
    ($($output:ident { $($field:ident),* })*) => {$(
        impl Traced for $output {
            fn take_apart(self, parts: &mut Parts) {
                let Self { $($field),* } = self;
                $($field.take_apart(parts);)*
            }

            fn put_together(parts: &mut Parts) -> Self {
                Self { $($field: Traced::put_together(parts)),* }
            }
        }
    )*};
}
outputs! {
    ClassificationOutput { loss, output, targets }
    MultiLabelClassificationOutput { loss, output, targets }
    RegressionOutput { loss, output, targets }
    SequenceOutput { loss, logits, predictions, targets }
}
