//! An encoder and a decoder from Burn's own modules, on padded sentences.

use super::{gpt::table, spec::Transformer};
use burn::{
    nn::{
        Dropout, DropoutConfig, Embedding, Linear, LinearConfig, PositionalEncoding,
        PositionalEncodingConfig,
        attention::generate_autoregressive_mask,
        loss::CrossEntropyLossConfig,
        transformer::{
            TransformerDecoder, TransformerDecoderConfig, TransformerDecoderInput, TransformerEncoder,
            TransformerEncoderConfig, TransformerEncoderInput,
        },
    },
    prelude::*,
    tensor::FloatDType,
};

/// The token that pads a sentence.
pub const PAD: usize = 0;

#[derive(Module, Debug)]
pub struct Seq2Seq {
    source: Embedding,
    target: Embedding,
    positions: PositionalEncoding,
    dropout: Dropout,
    encoder: TransformerEncoder,
    decoder: TransformerDecoder,
    head: Linear,
}

impl Seq2Seq {
    /// No sentence may have more tokens than `sizes`.
    pub fn new(sizes: Transformer, vocabulary: usize, device: &Device) -> Self {
        let (width, heads, layers) = (sizes.width, sizes.heads(), sizes.layers);
        Self {
            source: table(vocabulary, width, device),
            target: table(vocabulary, width, device),
            positions: PositionalEncodingConfig::new(width).with_max_sequence_size(sizes.tokens).init(device),
            dropout: DropoutConfig::new(0.1).init(),
            encoder: TransformerEncoderConfig::new(width, 4 * width, heads, layers).init(device),
            decoder: TransformerDecoderConfig::new(width, 4 * width, heads, layers).init(device),
            head: LinearConfig::new(width, vocabulary).init(device),
        }
    }

    /// The decoder reads all of `target` but its last token, and predicts all but its first.
    pub fn loss(&self, source: Tensor<2, Int>, target: Tensor<2, Int>) -> Tensor<1> {
        let (input, labels) = (target.clone().slice(s![.., ..-1]), target.slice(s![.., 1..]));
        let ([batch, length], device) = (input.dims(), input.device());
        let [source_padding, input_padding] =
            [&source, &input].map(|ids| ids.clone().equal_scalar(PAD as i64));
        let scale = (self.encoder.d_model as f64).sqrt();
        let place = |x: Tensor<3>| self.dropout.forward(self.positions.forward(x * scale));

        let encoded = TransformerEncoderInput::new(place(self.source.forward(source)));
        let memory = self.encoder.forward(encoded.mask_pad(source_padding.clone()));
        let decoded = TransformerDecoderInput::new(place(self.target.forward(input)), memory)
            .target_mask_pad(input_padding)
            .target_mask_attn(generate_autoregressive_mask(batch, length, &device))
            .memory_mask_pad(source_padding);
        let logits = self.head.forward(self.decoder.forward(decoded)).cast(FloatDType::F32);
        let criterion = CrossEntropyLossConfig::new().with_pad_tokens(Some(vec![PAD])).init(&device);
        criterion.forward(logits.flatten(0, 1), labels.flatten(0, 1))
    }
}
