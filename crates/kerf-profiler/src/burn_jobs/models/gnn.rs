//! A graph convolutional network of three layers, which passes messages along a list of edges.

use super::{
    data::{ids, normal},
    training::{Step, always, backward, cross_entropy, training},
};
use burn::{
    nn::{Linear, LinearConfig},
    optim::ModuleOptimizer,
    prelude::*,
    tensor::{IndexingUpdateOp::Add, activation::relu},
};

const CLASSES: usize = 16;

pub fn step(nodes: usize, edges: usize, width: usize, optimizer: ModuleOptimizer, device: &Device) -> Step {
    let [sources, targets] = [0, edges].map(|salt| ids(edges, nodes, salt, device));
    let (features, labels) = (normal([nodes, width], device), ids(nodes, CLASSES, 1, device));
    let layers = Vec::from([width, width, CLASSES].map(|to| LinearConfig::new(width, to).init(device)));
    training(
        layers,
        optimizer,
        1e-2,
        always((sources, targets, features, labels)),
        |layers, (sources, targets, features, labels)| {
            let ([nodes, _], [edges]) = (features.dims(), sources.dims());
            let ones = |count: usize| Tensor::<2>::ones([count, 1], &features.device());
            // Each node is its own neighbour too.
            let scale = ones(nodes).select_assign(0, targets.clone(), ones(edges), Add).sqrt().recip();
            let weights = scale.clone().select(0, sources.clone()) * scale.clone().select(0, targets.clone());
            let convolve = |x: Tensor<2>, layer: &Linear| {
                let x = layer.forward(x);
                let messages = x.clone().select(0, sources.clone()) * weights.clone();
                (x * scale.clone().square()).select_assign(0, targets.clone(), messages, Add)
            };
            let hidden = layers[..2].iter().fold(features.clone(), |x, layer| relu(convolve(x, layer)));
            backward(layers, cross_entropy(convolve(hidden, &layers[2]), labels))
        },
    )
}
