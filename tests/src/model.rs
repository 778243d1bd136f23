//! A small language model with every kind of kernel, and its training.

use burn::{
    nn::{
        Embedding, EmbeddingConfig, Linear, LinearConfig,
        attention::generate_autoregressive_mask,
        loss::CrossEntropyLossConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::{GradientsParams, ModuleOptimizer},
    prelude::*,
};

const VOCABULARY: usize = 21;
const BATCH: [usize; 2] = [3, 10];
const WIDTH: usize = 16;

#[derive(Module, Debug)]
pub struct Model {
    table: Embedding,
    encoder: TransformerEncoder,
    head: Linear,
}

impl Model {
    /// With dropout.
    pub fn new(layers: usize, device: &Device) -> Self {
        Self {
            table: EmbeddingConfig::new(VOCABULARY, WIDTH).init(device),
            encoder: TransformerEncoderConfig::new(WIDTH, 48, 2, layers).with_norm_first(true).init(device),
            head: LinearConfig::new(WIDTH, VOCABULARY).init(device),
        }
    }

    /// The logits and the loss.
    pub fn forward(&self, tokens: Tensor<2, Int>) -> (Tensor<2>, Tensor<1>) {
        let ([batch, length], device) = (tokens.dims(), tokens.device());
        let input = TransformerEncoderInput::new(self.table.forward(tokens.clone()));
        let hidden =
            self.encoder.forward(input.mask_attn(generate_autoregressive_mask(batch, length, &device)));
        let logits = self.head.forward(hidden).flatten(0, 1);
        (logits.clone(), CrossEntropyLossConfig::new().init(&device).forward(logits, tokens.flatten(0, 1)))
    }
}

pub fn tokens(device: &Device) -> Tensor<2, Int> {
    let ids = (0..BATCH[0] * BATCH[1]).map(|index| (index * index % VOCABULARY) as i32).collect();
    Tensor::from_data(TensorData::new(ids, BATCH), device)
}

pub struct Trainer {
    pub model: Option<Model>,
    pub optimizer: ModuleOptimizer,
    pub device: Device,
}

impl Trainer {
    pub fn new(device: &Device, layers: usize, optimizer: ModuleOptimizer) -> Self {
        device.seed(0);
        Self { model: Some(Model::new(layers, device)), optimizer, device: device.clone() }
    }

    /// The gradients of one batch, and its loss.
    pub fn gradients(&self) -> (GradientsParams, Tensor<1>) {
        let model = self.model.as_ref().unwrap();
        let (_, loss) = model.forward(tokens(&self.device));
        (GradientsParams::from_grads(loss.backward(), model), loss.inner())
    }

    pub fn update(&mut self, gradients: GradientsParams) {
        self.model = Some(self.optimizer.step(1e-2, self.model.take().unwrap(), gradients));
    }

    /// Returns the loss.
    pub fn step(&mut self) -> Tensor<1> {
        let (gradients, loss) = self.gradients();
        self.update(gradients);
        loss
    }
}
