//! A model's `config.json`.

use anyhow::{Context, Result, ensure};
use kerf_examples::hub::Files;
use serde::Deserialize;
use serde_json::{Value, json};

/// The part of `config.json` that shapes the model.
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Sizes {
    /// The number of distinct tokens.
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    /// The longest sequence.
    #[serde(rename = "n_positions")]
    pub positions: usize,
    /// The token between two documents.
    #[serde(rename = "eos_token_id")]
    pub end_of_text: u32,
    /// The length of a token's vector.
    #[serde(rename = "n_embd")]
    pub width: usize,
    #[serde(rename = "n_inner")]
    pub(crate) hidden: Option<usize>,
    #[serde(rename = "n_head")]
    pub(crate) heads: usize,
    #[serde(rename = "n_layer")]
    pub(crate) layers: usize,
    #[serde(rename = "layer_norm_epsilon")]
    pub(crate) epsilon: f64,
}

impl Sizes {
    /// Refuses a model whose weights would load, and give other logits here.
    pub fn read(files: &Files) -> Result<Self> {
        let config: Value = files.json("config.json")?;
        for (key, needed) in [
            ("model_type", json!("gpt2")),
            ("activation_function", json!("gelu_new")),
            ("scale_attn_weights", json!(true)),
            ("scale_attn_by_inverse_layer_idx", json!(false)),
            ("tie_word_embeddings", json!(true)),
        ] {
            let found = config.get(key).unwrap_or(&needed);
            ensure!(*found == needed, "the model's {key} is {found}, and this program has only {needed}");
        }
        let sizes = Self::deserialize(config).context("cannot use the model's config.json")?;
        ensure!(
            sizes.heads > 0 && sizes.width % sizes.heads == 0,
            "the model's n_head does not divide n_embd"
        );
        Ok(sizes)
    }
}
