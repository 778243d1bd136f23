//! MobileNetV2.

use super::resnet::{CLASSES, ConvNorm, convolution};
use burn::{
    nn::{Dropout, DropoutConfig, Linear, LinearConfig, activation::Relu6},
    prelude::*,
};

/// Each stage's expansion, channels, blocks and first stride.
const STAGES: [[usize; 4]; 7] = [
    [1, 16, 1, 1],
    [6, 24, 2, 2],
    [6, 32, 3, 2],
    [6, 64, 4, 2],
    [6, 96, 3, 1],
    [6, 160, 3, 2],
    [6, 320, 1, 1],
];
const STEM: usize = 32;
const FEATURES: usize = 1280;

fn relu6(x: Tensor<4>) -> Tensor<4> {
    Relu6.forward(x)
}

#[derive(Module, Debug)]
struct Block {
    expand: Option<ConvNorm>,
    depthwise: ConvNorm,
    project: ConvNorm,
    is_residual: bool,
}

impl Block {
    fn forward(&self, mut x: Tensor<4>) -> Tensor<4> {
        let input = self.is_residual.then(|| x.clone());
        for layer in self.expand.iter().chain([&self.depthwise]) {
            x = relu6(layer.forward(x));
        }
        match input {
            Some(input) => input + self.project.forward(x),
            None => self.project.forward(x),
        }
    }
}

#[derive(Module, Debug)]
pub struct MobileNet {
    stem: ConvNorm,
    blocks: Vec<Block>,
    features: ConvNorm,
    dropout: Dropout,
    head: Linear,
}

impl MobileNet {
    /// With only the first `stages` stages.
    pub fn new(stages: usize, device: &Device) -> Self {
        let (mut blocks, mut from) = (Vec::new(), STEM);
        for [expansion, to, count, stride] in STAGES.into_iter().take(stages) {
            for index in 0..count {
                let (wide, stride) = (from * expansion, if index == 0 { stride } else { 1 });
                blocks.push(Block {
                    expand: (wide > from).then(|| ConvNorm::new(convolution(from, wide, 1, 1), device)),
                    depthwise: ConvNorm::new(convolution(wide, wide, 3, stride).with_groups(wide), device),
                    project: ConvNorm::new(convolution(wide, to, 1, 1), device),
                    is_residual: index > 0,
                });
                from = to;
            }
        }
        Self {
            stem: ConvNorm::new(convolution(3, STEM, 3, 2), device),
            blocks,
            features: ConvNorm::new(convolution(from, FEATURES, 1, 1), device),
            dropout: DropoutConfig::new(0.2).init(),
            head: LinearConfig::new(FEATURES, CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.blocks.iter().fold(relu6(self.stem.forward(images)), |x, block| block.forward(x));
        let pooled = relu6(self.features.forward(x)).flatten::<3>(2, 3).mean_dim(2).squeeze_dim::<2>(2);
        self.head.forward(self.dropout.forward(pooled))
    }
}
