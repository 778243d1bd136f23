//! Turns texts into vectors of length 1, as sentence-transformers does. It is ordinary Burn throughout.

mod bert;
mod files;

use anyhow::{Context, Result, anyhow, ensure};
use bert::{Bert, Shape};
use burn::{prelude::*, tensor::FloatDType};
use files::Files;
use serde::Deserialize;
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

/// The model that the app uses unless it is told another.
pub const MINI_LM: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// A BERT model with mean pooling, and its tokenizer.
pub struct Encoder {
    tokenizer: Tokenizer,
    bert: Bert,
    device: Device,
}

#[derive(Deserialize)]
struct Limits {
    max_seq_length: usize,
}

#[derive(Deserialize)]
struct Pooling {
    pooling_mode_mean_tokens: bool,
}

impl Encoder {
    /// Loads `model`, which is a folder or a name on the Hugging Face hub, in the device's float type.
    pub fn load(model: &str, device: &Device) -> Result<Self> {
        let files = Files::new(model)?;
        let shape: Shape = files.json("config.json")?;
        let pooling: Pooling = files.json("1_Pooling/config.json")?;
        ensure!(
            shape.model_type == "bert" && shape.hidden_act == "gelu" && pooling.pooling_mode_mean_tokens,
            "{model} is not a BERT model with GELU and mean pooling"
        );

        let limits: Limits = files.json("sentence_bert_config.json")?;
        let max_length = limits.max_seq_length.min(shape.max_position_embeddings);
        let path = files.path("tokenizer.json")?;
        let mut tokenizer = Tokenizer::from_file(&path)
            .map_err(|error| anyhow!(error))
            .with_context(|| format!("cannot use {}", path.display()))?;
        tokenizer
            .with_padding(Some(PaddingParams { pad_to_multiple_of: Some(8), ..Default::default() }))
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
            .map_err(|error| anyhow!(error))?;

        let bert = Bert::load(&shape, &files.path("model.safetensors")?, device)?;
        Ok(Self { tokenizer, bert, device: device.clone() })
    }

    /// One row of f32 for each text. What lies beyond the model's limit of tokens is left out.
    pub fn embed(&self, texts: &[&str]) -> Result<Tensor<2>> {
        let encodings = self.tokenizer.encode_batch(texts.to_vec(), true).map_err(|error| anyhow!(error))?;
        let length = encodings.first().context("there is no text to embed")?.len();
        let upload = |field: fn(&Encoding) -> &[u32]| {
            let values: Vec<_> = encodings.iter().flat_map(field).map(|&value| value as i32).collect();
            Tensor::<2, Int>::from_data(TensorData::new(values, [texts.len(), length]), &self.device)
        };
        let is_padding = upload(Encoding::get_attention_mask).equal_elem(0);

        let tokens = self.bert.forward(upload(Encoding::get_ids), is_padding.clone()).cast(FloatDType::F32);
        // The mean points the same way as the sum.
        let is_padding = is_padding.unsqueeze_dim::<3>(2).expand(tokens.shape());
        let sums: Tensor<2> = tokens.mask_fill(is_padding, 0.0).sum_dim(1).squeeze_dim(1);
        Ok(sums.clone() / sums.square().sum_dim(1).sqrt())
    }
}
