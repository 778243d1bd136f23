//! A step of training in ordinary Burn.

use burn::{prelude::*, tensor::activation::relu};

// ANCHOR: step
pub const RATE: f32 = 1e-3;

/// One step of gradient descent on two layers, with an RMS norm and a ReLU between them. It returns their
/// new weights.
pub fn step(x: &Tensor<2>, target: &Tensor<2>, weights: &[Tensor<2>; 2]) -> [Tensor<2>; 2] {
    let [x, target] = [x, target].map(|tensor| Tensor::from_inner(tensor.clone()));
    let [first, second] = weights.clone().map(|weight| Tensor::from_inner(weight).require_grad());

    let hidden = x.matmul(first.clone());
    let normed = hidden.clone() / (hidden.square().mean_dim(1) + 1e-5).sqrt();
    let error = relu(normed).matmul(second.clone()) - target;
    let gradients = (error.clone() * error).backward();

    [first, second].map(|weight| {
        let gradient = weight.grad(&gradients).expect("both weights were used");
        weight.inner() - gradient * RATE
    })
}
// ANCHOR_END: step
