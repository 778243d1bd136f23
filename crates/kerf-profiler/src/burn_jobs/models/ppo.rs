//! Reinforcement learning with two small MLPs. A step samples an action for each environment, reads those, and makes one
//! update by proximal policy optimization.

use super::{
    data::{ids, normal, read},
    training::{Step, backward, training},
};
use burn::{
    nn::{Linear, LinearConfig},
    optim::ModuleOptimizer,
    prelude::*,
    tensor::activation::{log_softmax, softmax},
};
use burn_kerf::Jit;

const FEATURES: usize = 32;
const ACTIONS: usize = 6;
const CLIP: f64 = 0.2;

fn mlp(layers: &[Linear; 3], x: Tensor<2>) -> Tensor<2> {
    layers[2].forward(layers[..2].iter().fold(x, |x, layer| layer.forward(x).tanh()))
}

pub fn step(
    environments: usize,
    batch: usize,
    width: usize,
    optimizer: ModuleOptimizer,
    device: &Device,
) -> Step {
    let layers = |outputs| {
        [(FEATURES, width), (width, width), (width, outputs)]
            .map(|(from, to)| LinearConfig::new(from, to).init(device))
    };
    let [present, seen] = [environments, batch].map(|rows| normal([rows, FEATURES], device));
    let ([advantages, returns], taken) =
        ([(); 2].map(|()| normal([batch, 1], device)), ids(batch, ACTIONS, 0, device).unsqueeze_dim::<2>(1));
    let before = normal([batch, 1], device) * 0.1 - (ACTIONS as f64).ln();
    let act = move |model: &Jit<[[Linear; 3]; 2]>| {
        let sample =
            |[actor, _]: &[[Linear; 3]; 2], present| softmax(mlp(&actor.valid(), present), 1).categorical(1);
        read(&model.call(present.clone().inner(), sample));
        (seen.clone(), taken.clone(), before.clone(), advantages.clone(), returns.clone())
    };
    training(
        [layers(ACTIONS), layers(1)],
        optimizer,
        3e-4,
        act,
        |model, (seen, taken, before, advantages, returns)| {
            let [actor, critic] = model;
            let logarithms = log_softmax(mlp(actor, seen.clone()), 1);
            let ratio = (logarithms.clone().gather(1, taken) - before).exp();
            let gain = (ratio.clone() * advantages.clone())
                .min_pair(ratio.clamp(1.0 - CLIP, 1.0 + CLIP) * advantages);
            let entropy = -(logarithms.clone().exp() * logarithms).sum_dim(1).mean();
            backward(
                model,
                (mlp(critic, seen) - returns).square().mean() * 0.5 - gain.mean() - entropy * 0.01,
            )
        },
    )
}
