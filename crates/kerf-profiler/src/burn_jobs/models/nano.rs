//! nanoGPT's way to write a transformer: one projection for Q, K and V, attention written out, and tied embeddings.

use super::{gpt::SMALL, spec::Transformer};
use burn::{
    module::{Initializer, Param},
    nn::{Embedding, EmbeddingConfig, Linear, LinearConfig},
    prelude::*,
    tensor::{
        FloatDType,
        activation::{gelu_approximate, log_softmax, softmax},
    },
};

#[derive(Module, Debug)]
struct RmsNorm {
    weight: Param<Tensor<1>>,
}

impl RmsNorm {
    fn new(width: usize, device: &Device) -> Self {
        Self { weight: Initializer::Ones.init([width], device) }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let inverse = (x.clone().powf_scalar(2.0).mean_dim(2) + 1e-5).sqrt().recip();
        self.weight.val().unsqueeze() * (x * inverse)
    }
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: RmsNorm,
    projections: Linear,
    output: Linear,
    mlp_norm: RmsNorm,
    up: Linear,
    down: Linear,
    heads: usize,
}

impl Block {
    fn new(sizes: Transformer, device: &Device) -> Self {
        let linear =
            |from, to| LinearConfig::new(from, to).with_bias(false).with_initializer(SMALL).init(device);
        let width = sizes.width;
        Self {
            attention_norm: RmsNorm::new(width, device),
            projections: linear(width, 3 * width),
            output: linear(width, width),
            mlp_norm: RmsNorm::new(width, device),
            up: linear(width, 4 * width),
            down: linear(4 * width, width),
            heads: sizes.heads(),
        }
    }

    fn attend(&self, x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        let [batch, tokens, width] = x.dims();
        let (head, projected) = (width / self.heads, self.projections.forward(x));
        let [query, key, value] = [0, 1, 2].map(|part| {
            let part = projected.clone().narrow(2, part * width, width);
            part.reshape([batch, tokens, self.heads, head]).permute([0, 2, 1, 3])
        });
        let scores = query.matmul(key.permute([0, 1, 3, 2])) * (head as f64).sqrt().recip();
        let context = softmax(scores + mask, 3).matmul(value);
        self.output.forward(context.permute([0, 2, 1, 3]).reshape([batch, tokens, width]))
    }

    fn forward(&self, x: Tensor<3>, mask: Tensor<4>) -> Tensor<3> {
        let x = x.clone() + self.attend(self.attention_norm.forward(x), mask);
        let hidden = self.up.forward(self.mlp_norm.forward(x.clone()));
        x + self.down.forward(gelu_approximate(hidden))
    }
}

#[derive(Module, Debug)]
pub struct Nano {
    tokens: Embedding,
    positions: Param<Tensor<2>>,
    blocks: Vec<Block>,
    norm: RmsNorm,
}

impl Nano {
    pub fn new(sizes: Transformer, vocabulary: usize, device: &Device) -> Self {
        Self {
            tokens: EmbeddingConfig::new(vocabulary, sizes.width).with_initializer(SMALL).init(device),
            positions: SMALL.init([sizes.tokens, sizes.width], device),
            blocks: (0..sizes.layers).map(|_| Block::new(sizes, device)).collect(),
            norm: RmsNorm::new(sizes.width, device),
        }
    }

    pub fn loss(&self, tokens: Tensor<2, Int>, targets: Tensor<2, Int>) -> Tensor<1> {
        let [_, length] = tokens.dims();
        let mask =
            Tensor::<2>::full([length; 2], f32::NEG_INFINITY, &tokens.device()).triu(1).unsqueeze::<4>();
        let embedded = self.tokens.forward(tokens) + self.positions.val().unsqueeze();
        let x = self.blocks.iter().fold(embedded, |x, block| block.forward(x, mask.clone()));
        let logits = self.norm.forward(x).matmul(self.tokens.weight.val().transpose().unsqueeze());
        -log_softmax(logits.cast(FloatDType::F32), 2).gather(2, targets.unsqueeze_dim(2)).mean()
    }
}
