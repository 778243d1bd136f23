//! The loop that every model trains in.

use burn::{
    nn::loss::CrossEntropyLossConfig,
    optim::{GradientsParams, ModuleOptimizer},
    prelude::*,
    tensor::FloatDType,
};

/// One step. It returns its loss if it trains, and otherwise its result, which Burn would skip if nothing held it.
pub type Step = Box<dyn FnMut() -> Tensor<1>>;

/// Each step calls `loss`, and updates the model.
pub fn training<M: Module + 'static>(
    model: M,
    mut optimizer: ModuleOptimizer,
    rate: f64,
    mut loss: impl FnMut(&M) -> Tensor<1> + 'static,
) -> Step {
    let mut model = Some(model);
    Box::new(move || {
        let current = model.take().expect("each step puts the model back");
        let loss = loss(&current);
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        model = Some(optimizer.step(rate, current, gradients));
        loss.inner()
    })
}

/// In f32, as language models do it.
pub fn cross_entropy(logits: Tensor<2>, targets: Tensor<1, Int>) -> Tensor<1> {
    CrossEntropyLossConfig::new().init(&logits.device()).forward(logits.cast(FloatDType::F32), targets)
}
