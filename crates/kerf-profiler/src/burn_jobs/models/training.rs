//! The loop that every model trains in.

use burn::{
    nn::loss::CrossEntropyLossConfig,
    optim::{GradientsParams, ModuleOptimizer},
    prelude::*,
    tensor::FloatDType,
};
use burn_kerf::{Jit, Traced};

/// One step. It returns its loss if it trains, and otherwise its result, which Burn would skip if nothing held it.
pub type Step = Box<dyn FnMut() -> Tensor<1>>;

/// A loss without its graph, and the model's gradients.
pub type Learned = (Tensor<1>, GradientsParams);

/// Each step calls `learn` on the next batch, and updates the model. Unless replays are on, `Jit` only makes that call.
pub fn training<M: Module + 'static, A: Traced>(
    model: M,
    mut optimizer: ModuleOptimizer,
    rate: f64,
    mut batch: impl FnMut(&Jit<M>) -> A + 'static,
    learn: fn(&M, A) -> Learned,
) -> Step {
    let mut model = Some(Jit::new(model));
    Box::new(move || {
        let current = model.take().expect("each step puts the model back");
        let (loss, gradients) = current.call(batch(&current), learn);
        model = Some(optimizer.step(rate, current, gradients));
        loss
    })
}

/// The same batch for every step.
pub fn always<M, A: Clone>(batch: A) -> impl FnMut(&Jit<M>) -> A {
    move |_| batch.clone()
}

pub fn backward(model: &impl Module, loss: Tensor<1>) -> Learned {
    let gradients = GradientsParams::from_grads(loss.backward(), model);
    (loss.inner(), gradients)
}

/// Each step calls `infer` on the same input.
pub fn inference<M: Module + 'static, A: Traced + Clone>(
    model: M,
    input: A,
    infer: fn(&M, A) -> Tensor<1>,
) -> Step {
    let model = Jit::new(model);
    Box::new(move || model.call(input.clone(), infer))
}

/// In f32, as language models do it.
pub fn cross_entropy(logits: Tensor<2>, targets: Tensor<1, Int>) -> Tensor<1> {
    CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.cast(FloatDType::F32), targets)
}
