//! Turns texts into vectors of length 1, as sentence-transformers does. It is ordinary Burn throughout.

mod bert;
mod modules;

use anyhow::{Context, Result, anyhow};
use bert::{Bert, Shape};
use burn::{prelude::*, tensor::FloatDType};
use kerf_examples::hub::Files;
use serde::Deserialize;
use tokenizers::{Encoding, PaddingParams, Tokenizer, TruncationParams};

/// The model that the app uses unless it is told another.
pub const MINI_LM: &str = "sentence-transformers/all-MiniLM-L6-v2";

/// A BERT model with mean pooling, and its tokenizer.
pub struct Encoder {
    tokenizer: Tokenizer,
    lowercases: bool,
    bert: Bert,
    device: Device,
}

#[derive(Deserialize)]
struct Preparation {
    max_seq_length: usize,
    #[serde(default)]
    do_lower_case: bool,
}

impl Encoder {
    /// Loads `model`, which is a folder or a name on the Hugging Face hub, in the device's float type.
    pub fn load(model: &str, device: &Device) -> Result<Self> {
        let files = Files::new(model)?;
        let shape: Shape = files.json("config.json")?;
        shape.check().and_then(|()| modules::check(&files)).with_context(|| format!("cannot use {model}"))?;

        let preparation: Preparation = files.json("sentence_bert_config.json")?;
        let max_length = preparation.max_seq_length.min(shape.max_position_embeddings);
        let mut tokenizer = files.tokenizer()?;
        tokenizer
            .with_padding(Some(PaddingParams { pad_to_multiple_of: Some(8), ..Default::default() }))
            .with_truncation(Some(TruncationParams { max_length, ..Default::default() }))
            .map_err(|error| anyhow!(error))?;

        let bert = Bert::load(&shape, &files.path("model.safetensors")?, device)?;
        Ok(Self { tokenizer, lowercases: preparation.do_lower_case, bert, device: device.clone() })
    }

    /// One row of f32 for each text. What lies beyond the model's limit of tokens is left out.
    pub fn embed(&self, texts: &[&str]) -> Result<Tensor<2>> {
        let prepared =
            texts.iter().map(|&text| if self.lowercases { text.to_lowercase() } else { text.to_owned() });
        let encodings =
            self.tokenizer.encode_batch(prepared.collect(), true).map_err(|error| anyhow!(error))?;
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
