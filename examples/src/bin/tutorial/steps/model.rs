//! The same layer in ordinary Burn.

use burn::{prelude::*, tensor::activation::relu};

// ANCHOR: layer
pub fn layer(x: Tensor<2>, weight: Tensor<2>, bias: Tensor<1>) -> Tensor<2> {
    let positive = relu(x.matmul(weight) + bias.unsqueeze());
    positive.clone() * positive
}
// ANCHOR_END: layer
