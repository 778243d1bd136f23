//! BERT out of Burn's own modules, with PyTorch's weights.

use anyhow::{Context, Result, ensure};
use burn::{
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
};
use burn_store::{FloatCastAdapter, ModuleAdapter, ModuleSnapshot, PyTorchToBurnAdapter, SafetensorsStore};
use serde::Deserialize;
use std::path::Path;

/// The checkpoint's names, and those of the fields here.
const NAMES: [(&str, &str); 9] = [
    (r"^embeddings\.(word|position|token_type)_embeddings\.", "${1}s."),
    (r"^embeddings\.LayerNorm\.", "norm."),
    (r"^encoder\.layer\.", "encoder.layers."),
    (r"\.attention\.self\.", ".mha."),
    (r"\.attention\.output\.dense\.", ".mha.output."),
    (r"\.attention\.output\.LayerNorm\.", ".norm_1."),
    (r"\.intermediate\.dense\.", ".pwff.linear_inner."),
    (r"\.output\.dense\.", ".pwff.linear_outer."),
    (r"\.output\.LayerNorm\.", ".norm_2."),
];

/// The part of `config.json` that shapes the model.
#[derive(Deserialize)]
pub struct Shape {
    model_type: String,
    hidden_act: String,
    position_embedding_type: Option<String>,
    pub max_position_embeddings: usize,
    vocab_size: usize,
    type_vocab_size: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    layer_norm_eps: f64,
}

impl Shape {
    /// Refuses a model whose weights would load, and give other vectors here.
    pub fn check(&self) -> Result<()> {
        for (key, found, needed) in [
            ("model_type", &*self.model_type, "bert"),
            ("hidden_act", &self.hidden_act, "gelu"),
            (
                "position_embedding_type",
                self.position_embedding_type.as_deref().unwrap_or("absolute"),
                "absolute",
            ),
        ] {
            ensure!(found == needed, "its {key} is `{found}`, and this app has only `{needed}`");
        }
        Ok(())
    }
}

#[derive(Module, Debug)]
pub struct Bert {
    words: Embedding,
    positions: Embedding,
    token_types: Embedding,
    norm: LayerNorm,
    encoder: TransformerEncoder,
}

impl Bert {
    pub fn load(shape: &Shape, weights: &Path, device: &Device) -> Result<Self> {
        let width = shape.hidden_size;
        let table = |rows| EmbeddingConfig::new(rows, width).init(device);
        let encoder = TransformerEncoderConfig::new(
            width,
            shape.intermediate_size,
            shape.num_attention_heads,
            shape.num_hidden_layers,
        );
        let mut bert = Self {
            words: table(shape.vocab_size),
            positions: table(shape.max_position_embeddings),
            token_types: table(shape.type_vocab_size),
            norm: LayerNormConfig::new(width).with_epsilon(shape.layer_norm_eps).init(device),
            encoder: encoder.with_dropout(0.0).with_layer_norm_eps(shape.layer_norm_eps).init(device),
        };

        let adapter = PyTorchToBurnAdapter.chain(FloatCastAdapter::to(device.settings().float_dtype.into()));
        let store = SafetensorsStore::from_file(weights).with_from_adapter(adapter);
        let mut store = NAMES.into_iter().fold(store, |store, (from, to)| store.with_key_remapping(from, to));
        bert.load_from(&mut store).with_context(|| format!("cannot load {}", weights.display()))?;
        Ok(bert)
    }

    /// A vector for each token of `[texts, length]`.
    pub fn forward(&self, tokens: Tensor<2, Int>, is_padding: Tensor<2, Bool>) -> Tensor<3> {
        let positions = Tensor::arange(0..tokens.dims()[1] as i64, &tokens.device()).unsqueeze::<2>();
        let first_type = self.token_types.forward(positions.zeros_like());
        let x = self.words.forward(tokens) + first_type + self.positions.forward(positions);
        self.encoder.forward(TransformerEncoderInput::new(self.norm.forward(x)).mask_pad(is_padding))
    }
}
