//! Inputs that the PyTorch twins can make too.

use super::spec::Transformer;
use burn::{
    prelude::*,
    tensor::{Distribution, kind::Basic},
};

pub fn normal<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    Tensor::random(shape, Distribution::Normal(0.0, 1.0), device)
}

/// `count` scattered numbers below `limit`, the same as the twins'.
pub fn ids(count: usize, limit: usize, salt: usize, device: &Device) -> Tensor<1, Int> {
    let values: Vec<_> =
        (salt..salt + count).map(|index| (((index * 2_654_435_761) >> 7) % limit) as i32).collect();
    Tensor::from_data(&values[..], device)
}

/// From no padding in the first row to nearly half in the last.
pub fn padding_mask(Transformer { batch, tokens, .. }: Transformer, device: &Device) -> Tensor<2, Bool> {
    let is_padding = |index: usize| index % tokens >= tokens - index / tokens * tokens / (2 * batch);
    Tensor::from_data(TensorData::new((0..batch * tokens).map(is_padding).collect(), [batch, tokens]), device)
}

/// Waits for the values. Burn copies those of `to_data` only when they are first used.
pub fn read<const D: usize, K: Basic>(tensor: &Tensor<D, K>) {
    std::hint::black_box(tensor.to_data().as_bytes().first());
}
