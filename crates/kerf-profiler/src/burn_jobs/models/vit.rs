//! A vision transformer, with a class token and learned positions.

use super::{
    gpt::SMALL,
    resnet::CLASSES,
    spec::{PATCH, Transformer},
};
use burn::{
    module::Param,
    nn::{
        LayerNorm, LayerNormConfig, Linear, LinearConfig,
        attention::{MhaInput, MultiHeadAttention, MultiHeadAttentionConfig},
    },
    prelude::*,
    tensor::activation::gelu,
};

fn norm(width: usize, device: &Device) -> LayerNorm {
    LayerNormConfig::new(width).with_epsilon(1e-6).init(device)
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: LayerNorm,
    attention: MultiHeadAttention,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(sizes: Transformer, device: &Device) -> Self {
        let width = sizes.width;
        Self {
            attention_norm: norm(width, device),
            attention: MultiHeadAttentionConfig::new(width, sizes.heads()).with_dropout(0.0).init(device),
            mlp_norm: norm(width, device),
            up: LinearConfig::new(width, 4 * width).init(device),
            down: LinearConfig::new(4 * width, width).init(device),
        }
    }

    fn forward(&self, x: Tensor<3>) -> Tensor<3> {
        let x =
            self.attention.forward(MhaInput::self_attn(self.attention_norm.forward(x.clone()))).context + x;
        self.down.forward(gelu(self.up.forward(self.mlp_norm.forward(x.clone())))) + x
    }
}

#[derive(Module, Debug)]
pub struct Vit {
    embedding: Linear,
    class: Param<Tensor<3>>,
    positions: Param<Tensor<3>>,
    blocks: Vec<Block>,
    norm: LayerNorm,
    head: Linear,
}

impl Vit {
    /// `sizes` counts the class token among its tokens.
    pub fn new(sizes: Transformer, device: &Device) -> Self {
        let width = sizes.width;
        Self {
            embedding: LinearConfig::new(3 * PATCH * PATCH, width).init(device),
            class: SMALL.init([1, 1, width], device),
            positions: SMALL.init([1, sizes.tokens, width], device),
            blocks: (0..sizes.layers).map(|_| Block::new(sizes, device)).collect(),
            norm: norm(width, device),
            head: LinearConfig::new(width, CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let [batch, channels, height, width] = images.dims();
        let (rows, columns) = (height / PATCH, width / PATCH);
        let grid = images.reshape([batch, channels, rows, PATCH, columns, PATCH]).permute([0, 2, 4, 3, 5, 1]);
        let patches = self.embedding.forward(grid.reshape([batch, rows * columns, PATCH * PATCH * channels]));
        let tokens =
            Tensor::cat(vec![self.class.val().repeat_dim(0, batch), patches], 1) + self.positions.val();
        let x = self.blocks.iter().fold(tokens, |x, block| block.forward(x));
        self.head.forward(self.norm.forward(x).slice(s![.., 0..1]).squeeze_dim::<2>(1))
    }
}
