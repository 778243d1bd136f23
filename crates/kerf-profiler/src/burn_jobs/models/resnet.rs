//! A ResNet of basic blocks. With two blocks to a stage and 64 channels it is ResNet-18.

use burn::{
    nn::{
        BatchNorm, BatchNormConfig, Linear, LinearConfig, PaddingConfig2d,
        conv::{Conv2d, Conv2dConfig},
        pool::{AdaptiveAvgPool2d, AdaptiveAvgPool2dConfig, MaxPool2d, MaxPool2dConfig},
    },
    prelude::*,
    tensor::activation::relu,
};

pub const CLASSES: usize = 1000;
const STAGES: usize = 4;

fn padding(each: usize) -> PaddingConfig2d {
    PaddingConfig2d::Explicit(each, each, each, each)
}

/// A square kernel, padded so that a stride of 1 keeps the image's size.
pub fn convolution(from: usize, to: usize, kernel: usize, stride: usize) -> Conv2dConfig {
    Conv2dConfig::new([from, to], [kernel; 2]).with_stride([stride; 2]).with_padding(padding(kernel / 2))
}

#[derive(Module, Debug)]
pub struct ConvNorm {
    conv: Conv2d,
    norm: BatchNorm,
}

impl ConvNorm {
    pub fn new(conv: Conv2dConfig, device: &Device) -> Self {
        let norm = BatchNormConfig::new(conv.channels[1]).init(device);
        Self { conv: conv.with_bias(false).init(device), norm }
    }

    pub fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.conv.forward(x))
    }
}

#[derive(Module, Debug)]
struct Block {
    first: ConvNorm,
    second: ConvNorm,
    shortcut: Option<ConvNorm>,
}

impl Block {
    /// One that `halves` the image also doubles the channels, to `to`.
    fn new(to: usize, halves: bool, device: &Device) -> Self {
        let (from, stride) = if halves { (to / 2, 2) } else { (to, 1) };
        Self {
            first: ConvNorm::new(convolution(from, to, 3, stride), device),
            second: ConvNorm::new(convolution(to, to, 3, 1), device),
            shortcut: halves.then(|| ConvNorm::new(convolution(from, to, 1, stride), device)),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let y = self.second.forward(relu(self.first.forward(x.clone())));
        relu(match &self.shortcut {
            Some(shortcut) => y + shortcut.forward(x),
            None => y + x,
        })
    }
}

#[derive(Module, Debug)]
pub struct ResNet {
    stem: ConvNorm,
    pool: MaxPool2d,
    blocks: Vec<Block>,
    average: AdaptiveAvgPool2d,
    head: Linear,
}

impl ResNet {
    pub fn new(per_stage: usize, channels: usize, device: &Device) -> Self {
        let block = |index: usize| {
            Block::new(channels << (index / per_stage), index > 0 && index.is_multiple_of(per_stage), device)
        };
        Self {
            stem: ConvNorm::new(convolution(3, channels, 7, 2), device),
            pool: MaxPool2dConfig::new([3; 2]).with_strides([2; 2]).with_padding(padding(1)).init(),
            blocks: (0..STAGES * per_stage).map(block).collect(),
            average: AdaptiveAvgPool2dConfig::new([1; 2]).init(),
            head: LinearConfig::new(channels << (STAGES - 1), CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.pool.forward(relu(self.stem.forward(images)));
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        self.head.forward(self.average.forward(x).flatten(1, 3))
    }
}
