//! GPT-2, from Burn's own encoder.

use super::spec::Transformer;
use burn::{
    module::Initializer,
    nn::{
        Dropout, DropoutConfig, Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
};

const DROPOUT: f64 = 0.1;
pub const SMALL: Initializer = Initializer::Normal { mean: 0.0, std: 0.02 };

pub fn table(rows: usize, width: usize, device: &Device) -> Embedding {
    EmbeddingConfig::new(rows, width).with_initializer(SMALL).init(device)
}

pub fn projection(from: usize, to: usize, device: &Device) -> Linear {
    LinearConfig::new(from, to).with_bias(false).init(device)
}

pub fn encoder(sizes: Transformer) -> TransformerEncoderConfig {
    TransformerEncoderConfig::new(sizes.width, 4 * sizes.width, sizes.heads(), sizes.layers)
        .with_dropout(DROPOUT)
}

#[derive(Module, Debug)]
pub struct Gpt {
    tokens: Embedding,
    positions: Embedding,
    dropout: Dropout,
    encoder: TransformerEncoder,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub fn new(sizes: Transformer, vocabulary: usize, device: &Device) -> Self {
        Self {
            tokens: table(vocabulary, sizes.width, device),
            positions: table(sizes.tokens, sizes.width, device),
            dropout: DropoutConfig::new(DROPOUT).init(),
            encoder: encoder(sizes).with_norm_first(true).init(device),
            norm: LayerNormConfig::new(sizes.width).init(device),
            head: projection(sizes.width, vocabulary, device),
        }
    }

    pub fn forward(&self, tokens: Tensor<2, Int>) -> Tensor<3> {
        let ([batch, length], device) = (tokens.dims(), tokens.device());
        let positions = Tensor::arange(0..length as i64, &device).unsqueeze::<2>();
        let x = self.dropout.forward(self.tokens.forward(tokens) + self.positions.forward(positions));
        let input =
            TransformerEncoderInput::new(x).mask_attn(generate_autoregressive_mask(batch, length, &device));
        self.head.forward(self.norm.forward(self.encoder.forward(input)))
    }
}
