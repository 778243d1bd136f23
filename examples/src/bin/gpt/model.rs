//! The model: embeddings, a causal transformer and a linear head.

use anyhow::{Context, Result};
use burn::{
    nn::{
        Embedding, EmbeddingConfig, LayerNorm, LayerNormConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        loss::CrossEntropyLossConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    prelude::*,
    tensor::FloatDType,
    train::{ClassificationOutput, InferenceStep, TrainOutput, TrainStep},
};
use rand::{RngExt, distr::weighted::WeightedIndex, rngs::StdRng};

pub const HEAD_WIDTH: usize = 32;
const TEMPERATURE: f32 = 0.7;

#[derive(Module, Debug)]
pub struct Gpt {
    characters: Embedding,
    positions: Embedding,
    transformer: TransformerEncoder,
    norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub fn new(alphabet: usize, context: usize, heads: usize, layers: usize, device: &Device) -> Self {
        let width = heads * HEAD_WIDTH;
        let transformer = TransformerEncoderConfig::new(width, 4 * width, heads, layers);
        Self {
            characters: EmbeddingConfig::new(alphabet, width).init(device),
            positions: EmbeddingConfig::new(context, width).init(device),
            transformer: transformer.with_dropout(0.0).with_norm_first(true).init(device),
            norm: LayerNormConfig::new(width).init(device),
            head: LinearConfig::new(width, alphabet).init(device),
        }
    }

    /// For each character of `[batch, length]`, the scores of those that could follow it.
    fn forward(&self, characters: Tensor<2, Int>) -> Tensor<3> {
        let ([batch, length], device) = (characters.dims(), characters.device());
        let positions = Tensor::arange(0..length as i64, &device).unsqueeze::<2>();
        let x = self.characters.forward(characters) + self.positions.forward(positions);
        let input =
            TransformerEncoderInput::new(x).mask_attn(generate_autoregressive_mask(batch, length, &device));
        self.head.forward(self.norm.forward(self.transformer.forward(input)))
    }

    fn predict(&self, windows: Tensor<2, Int>) -> ClassificationOutput {
        let targets = windows.clone().slice(s![.., 1..]).flatten(0, 1);
        let scores: Tensor<2> = self.forward(windows.slice(s![.., ..-1])).flatten(0, 1).cast(FloatDType::F32);
        let loss =
            CrossEntropyLossConfig::new().init(&scores.device()).forward(scores.clone(), targets.clone());
        ClassificationOutput::new(loss, scores, targets)
    }

    /// `count` characters that continue `prompt`, which is one context long.
    pub fn sample(
        &self,
        mut prompt: Vec<i32>,
        count: usize,
        random: &mut StdRng,
        device: &Device,
    ) -> Result<Vec<i32>> {
        let context = prompt.len();
        for start in 0..count {
            let window = Tensor::<1, Int>::from_data(&prompt[start..], device).unsqueeze();
            let scores = self.forward(window).slice(s![0, -1]).try_into_data_as::<f32>()?;
            let scores = scores.as_slice::<f32>()?;
            let best = scores.iter().copied().fold(f32::MIN, f32::max);
            let weights = WeightedIndex::new(scores.iter().map(|score| ((score - best) / TEMPERATURE).exp()));
            prompt.push(random.sample(weights.context("the model's scores are not numbers")?) as i32);
        }
        Ok(prompt.split_off(context))
    }
}

impl TrainStep for Gpt {
    type Input = Tensor<2, Int>;
    type Output = ClassificationOutput;

    fn step(&self, windows: Tensor<2, Int>) -> TrainOutput<ClassificationOutput> {
        let prediction = self.predict(windows);
        TrainOutput::new(self, prediction.loss.backward(), prediction)
    }
}

impl InferenceStep for Gpt {
    type Input = Tensor<2, Int>;
    type Output = ClassificationOutput;

    fn step(&self, windows: Tensor<2, Int>) -> ClassificationOutput {
        self.predict(windows)
    }
}
