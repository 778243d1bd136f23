//! A diffusion model's U-Net of three levels. Each has twice the channels of the one above it, at half the side.

use super::{resnet::convolution, spec::GROUPS};
use burn::{
    nn::{
        GroupNorm, GroupNormConfig, Linear, LinearConfig,
        conv::{Conv2d, ConvTranspose2d, ConvTranspose2dConfig},
    },
    prelude::*,
    tensor::activation::silu,
};

fn norm(channels: usize, device: &Device) -> GroupNorm {
    GroupNormConfig::new(GROUPS, channels).init(device)
}

#[derive(Module, Debug)]
struct Block {
    first_norm: GroupNorm,
    first: Conv2d,
    time: Linear,
    second_norm: GroupNorm,
    second: Conv2d,
    shortcut: Option<Conv2d>,
}

impl Block {
    fn new(from: usize, to: usize, time_width: usize, device: &Device) -> Self {
        Self {
            first_norm: norm(from, device),
            first: convolution(from, to, 3, 1).init(device),
            time: LinearConfig::new(time_width, to).init(device),
            second_norm: norm(to, device),
            second: convolution(to, to, 3, 1).init(device),
            shortcut: (from != to).then(|| convolution(from, to, 1, 1).init(device)),
        }
    }

    fn forward(&self, x: Tensor<4>, time: &Tensor<2>) -> Tensor<4> {
        let hidden = self.first.forward(silu(self.first_norm.forward(x.clone())));
        let hidden = hidden + self.time.forward(time.clone()).unsqueeze_dims::<4>(&[2, 3]);
        let hidden = self.second.forward(silu(self.second_norm.forward(hidden)));
        match &self.shortcut {
            Some(shortcut) => hidden + shortcut.forward(x),
            None => hidden + x,
        }
    }
}

#[derive(Module, Debug)]
pub struct Unet {
    time: Linear,
    stem: Conv2d,
    down: Vec<(Block, Conv2d)>,
    middle: Vec<Block>,
    up: Vec<(ConvTranspose2d, Block)>,
    norm: GroupNorm,
    head: Conv2d,
}

impl Unet {
    pub fn new(channels: usize, device: &Device) -> Self {
        let block = |from, to| Block::new(from, to, 4 * channels, device);
        let shrink = |from| convolution(from, 2 * from, 3, 2).init(device);
        let grow = |to| {
            ConvTranspose2dConfig::new([2 * to, to], [4, 4])
                .with_stride([2, 2])
                .with_padding([1, 1])
                .init(device)
        };
        Self {
            time: LinearConfig::new(channels, 4 * channels).init(device),
            stem: convolution(3, channels, 3, 1).init(device),
            down: [channels, 2 * channels].map(|level| (block(level, level), shrink(level))).into(),
            middle: (0..2).map(|_| block(4 * channels, 4 * channels)).collect(),
            up: [2 * channels, channels].map(|level| (grow(level), block(2 * level, level))).into(),
            norm: norm(channels, device),
            head: convolution(channels, 3, 3, 1).init(device),
        }
    }

    /// `time` is each image's embedded time step, `[batch, channels]`.
    pub fn forward(&self, noisy: Tensor<4>, time: Tensor<2>) -> Tensor<4> {
        let time = silu(self.time.forward(time));
        let (mut x, mut skips) = (self.stem.forward(noisy), Vec::new());
        for (block, shrink) in &self.down {
            x = block.forward(x, &time);
            skips.push(x.clone());
            x = shrink.forward(x);
        }
        x = self.middle.iter().fold(x, |x, block| block.forward(x, &time));
        for ((grow, block), skip) in self.up.iter().zip(skips.into_iter().rev()) {
            x = block.forward(Tensor::cat(vec![grow.forward(x), skip], 1), &time);
        }
        self.head.forward(silu(self.norm.forward(x)))
    }
}
