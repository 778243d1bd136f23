//! ConvNeXt-T: depthwise convolutions of 7 x 7, each before an MLP over the channels.

use super::{
    resnet::{CLASSES, convolution},
    spec::Images,
};
use burn::{
    module::{Initializer, Param},
    nn::{
        LayerNorm, LayerNormConfig, Linear, LinearConfig,
        conv::{Conv2d, Conv2dConfig},
    },
    prelude::*,
    tensor::activation::gelu,
};

const DEPTHS: [usize; 4] = [3, 3, 9, 3];
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];

fn norm(channels: usize, device: &Device) -> LayerNorm {
    LayerNormConfig::new(channels).with_epsilon(1e-6).init(device)
}

fn over_channels(norm: &LayerNorm, x: Tensor<4>) -> Tensor<4> {
    norm.forward(x.permute(CHANNELS_LAST)).permute(CHANNELS_FIRST)
}

#[derive(Module, Debug)]
struct Block {
    depthwise: Conv2d,
    norm: LayerNorm,
    up: Linear,
    down: Linear,
    scale: Param<Tensor<1>>,
}

impl Block {
    fn new(channels: usize, device: &Device) -> Self {
        Self {
            depthwise: convolution(channels, channels, 7, 1).with_groups(channels).init(device),
            norm: norm(channels, device),
            up: LinearConfig::new(channels, 4 * channels).init(device),
            down: LinearConfig::new(4 * channels, channels).init(device),
            scale: Initializer::Constant { value: 1e-6 }.init([channels], device),
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let normed = self.norm.forward(self.depthwise.forward(x.clone()).permute(CHANNELS_LAST));
        x + (self.down.forward(gelu(self.up.forward(normed))) * self.scale.val().unsqueeze())
            .permute(CHANNELS_FIRST)
    }
}

#[derive(Module, Debug)]
pub struct ConvNext {
    /// Each stage shrinks the image first. The first one has its norm after that, and the others before.
    stages: Vec<(LayerNorm, Conv2d, Vec<Block>)>,
    norm: LayerNorm,
    head: Linear,
}

impl ConvNext {
    pub fn new(Images { channels, blocks, .. }: Images, device: &Device) -> Self {
        let stage = |(stage, depth): (usize, usize)| {
            let to = channels << stage;
            let (from, normed, side) = if stage == 0 { (3, to, 4) } else { (to / 2, to / 2, 2) };
            let shrink = Conv2dConfig::new([from, to], [side; 2]).with_stride([side; 2]).init(device);
            (norm(normed, device), shrink, (0..depth.min(blocks)).map(|_| Block::new(to, device)).collect())
        };
        Self {
            stages: DEPTHS.into_iter().enumerate().map(stage).collect(),
            norm: norm(8 * channels, device),
            head: LinearConfig::new(8 * channels, CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let x = self.stages.iter().enumerate().fold(images, |x, (stage, (norm, shrink, blocks))| {
            let x = if stage == 0 {
                over_channels(norm, shrink.forward(x))
            } else {
                shrink.forward(over_channels(norm, x))
            };
            blocks.iter().fold(x, |x, block| block.forward(x))
        });
        self.head.forward(self.norm.forward(x.flatten::<3>(2, 3).mean_dim(2).squeeze_dim::<2>(2)))
    }
}
