//! T5's encoder. All layers add one learned bias to their scores, which depends on the distance from query to key.

use super::{
    gpt::{projection, table},
    spec::Transformer,
};
use burn::{
    nn::{Embedding, Linear, RmsNorm, RmsNormConfig},
    prelude::*,
    tensor::{
        FloatDType,
        activation::{relu, softmax},
    },
};

pub const VOCABULARY: usize = 32_128;
/// The buckets for each direction. Half are for one distance each, and the others grow until `FARTHEST`.
const BUCKETS: i64 = 16;
const FARTHEST: f64 = 128.0;

#[derive(Module, Debug)]
struct Layer {
    attention_norm: RmsNorm,
    /// Of queries, keys and values.
    projections: [Linear; 3],
    output: Linear,
    mlp_norm: RmsNorm,
    up: Linear,
    down: Linear,
}

impl Layer {
    fn forward(&self, x: Tensor<3>, bias: Tensor<4>) -> Tensor<3> {
        let ([batch, tokens, width], heads, normed) =
            (x.dims(), bias.dims()[1], self.attention_norm.forward(x.clone()));
        let [query, key, value] = self.projections.each_ref().map(|projection| {
            projection.forward(normed.clone()).reshape([batch, tokens, heads, width / heads]).swap_dims(1, 2)
        });
        let context = softmax(query.matmul(key.transpose()) + bias, 3).matmul(value);
        let x = x + self.output.forward(context.swap_dims(1, 2).reshape([batch, tokens, width]));
        x.clone() + self.down.forward(relu(self.up.forward(self.mlp_norm.forward(x))))
    }
}

#[derive(Module, Debug)]
pub struct T5 {
    tokens: Embedding,
    bias: Embedding,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

impl T5 {
    pub fn new(sizes: Transformer, device: &Device) -> Self {
        let (width, norm) = (sizes.width, || RmsNormConfig::new(sizes.width).init(device));
        let layer = |_| Layer {
            attention_norm: norm(),
            projections: [(); 3].map(|()| projection(width, width, device)),
            output: projection(width, width, device),
            mlp_norm: norm(),
            up: projection(width, 4 * width, device),
            down: projection(4 * width, width, device),
        };
        Self {
            tokens: table(VOCABULARY, width, device),
            bias: table(2 * BUCKETS as usize, sizes.heads(), device),
            layers: (0..sizes.layers).map(layer).collect(),
            norm: norm(),
        }
    }

    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let bias = self
            .bias
            .forward(buckets(tokens.dims()[1], &tokens.device()))
            .permute([2, 0, 1])
            .unsqueeze::<4>();
        self.norm.forward(
            self.layers.iter().fold(self.tokens.forward(tokens), |x, layer| layer.forward(x, bias.clone())),
        )
    }
}

fn buckets(tokens: usize, device: &Device) -> Tensor<2, Int> {
    let (positions, exact) = (Tensor::arange(0..tokens as i64, device), BUCKETS / 2);
    let ahead = positions.clone().unsqueeze::<2>() - positions.unsqueeze_dim::<2>(1);
    let distance = ahead.clone().abs();
    let ratio = distance.clone().clamp_min(exact).float().cast(FloatDType::F32) / exact as f64;
    let far = ((ratio.log() * (exact as f64 / (FARTHEST / exact as f64).ln())).int() + exact)
        .clamp_max(BUCKETS - 1);
    far.mask_where(distance.clone().lower_scalar(exact), distance) + ahead.greater_scalar(0).int() * BUCKETS
}
