//! Swin-T: attention within windows of an image, which every second block shifts.

use super::{
    gpt::{SMALL, projection},
    resnet::CLASSES,
    spec::{HEAD, Images, WINDOW},
};
use burn::{
    module::Param,
    nn::{
        LayerNorm, LayerNormConfig, Linear, LinearConfig,
        conv::{Conv2d, Conv2dConfig},
    },
    prelude::*,
    tensor::activation::{gelu, softmax},
};

const DEPTHS: [usize; 4] = [2, 2, 6, 2];
const TOKENS: usize = WINDOW * WINDOW;
const OFFSETS: usize = 2 * WINDOW - 1;

/// From `[batch, side, side, channels]` to `[windows, tokens, channels]`.
fn windows(x: Tensor<4>) -> Tensor<3> {
    let [batch, side, _, channels] = x.dims();
    let across = side / WINDOW;
    x.reshape([batch, across, WINDOW, across, WINDOW, channels]).swap_dims(2, 3).reshape([
        batch * across * across,
        TOKENS,
        channels,
    ])
}

/// The row of the bias's table for each query and key of a window.
fn offsets(device: &Device) -> Tensor<1, Int> {
    let tokens = Tensor::arange(0..TOKENS as i64, device);
    let places = tokens.clone() / WINDOW as i64 * OFFSETS as i64 + tokens % WINDOW as i64;
    (places.clone().unsqueeze_dim::<2>(1) - places.unsqueeze::<2>() + (OFFSETS * OFFSETS / 2) as i64)
        .flatten(0, 1)
}

/// What keeps apart the parts of the image that a shift has brought together: `[windows, tokens, tokens]`.
fn separation(side: usize, device: &Device) -> Tensor<3> {
    let places = Tensor::arange(0..side as i64, device);
    let [last_window, wrapped] =
        [WINDOW, WINDOW / 2].map(|length| places.clone().greater_equal_scalar((side - length) as i64).int());
    let zones = last_window + wrapped;
    let zones =
        windows((zones.clone().reshape([1, side, 1, 1]) * 3 + zones.reshape([1, 1, side, 1])).float());
    (zones.clone() - zones.transpose()).not_equal_scalar(0.0).float() * -100.0
}

#[derive(Module, Debug)]
struct Block {
    attention_norm: LayerNorm,
    projections: Linear,
    bias: Param<Tensor<2>>,
    output: Linear,
    mlp_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(channels: usize, device: &Device) -> Self {
        let linear = |from, to| LinearConfig::new(from * channels, to * channels).init(device);
        Self {
            attention_norm: LayerNormConfig::new(channels).init(device),
            projections: linear(1, 3),
            bias: SMALL.init([OFFSETS * OFFSETS, channels / HEAD], device),
            output: linear(1, 1),
            mlp_norm: LayerNormConfig::new(channels).init(device),
            up: linear(1, 4),
            down: linear(4, 1),
        }
    }

    fn attend(&self, x: Tensor<3>, offsets: Tensor<1, Int>, separation: Option<Tensor<3>>) -> Tensor<3> {
        let [count, _, channels] = x.dims();
        let heads = channels / HEAD;
        let projected =
            self.projections.forward(x).reshape([count, TOKENS, 3, heads, HEAD]).permute([2, 0, 3, 1, 4]);
        let [query, key, value] =
            [0, 1, 2].map(|part| projected.clone().narrow(0, part, 1).squeeze_dim::<4>(0));
        let bias =
            self.bias.val().select(0, offsets).reshape([1, TOKENS, TOKENS, heads]).permute([0, 3, 1, 2]);
        let mut scores = (query * (HEAD as f64).sqrt().recip()).matmul(key.transpose()) + bias;
        if let Some(separation) = separation {
            let each = separation.dims()[0];
            let by_image = scores.reshape([count / each, each, heads, TOKENS, TOKENS]);
            scores = (by_image + separation.reshape([1, each, 1, TOKENS, TOKENS]))
                .reshape([count, heads, TOKENS, TOKENS]);
        }
        self.output
            .forward(softmax(scores, 3).matmul(value).swap_dims(1, 2).reshape([count, TOKENS, channels]))
    }

    /// With a `separation`, the windows are shifted.
    fn forward(&self, x: Tensor<4>, offsets: Tensor<1, Int>, separation: Option<Tensor<3>>) -> Tensor<4> {
        let ([batch, side, _, channels], shift) =
            (x.dims(), if separation.is_some() { WINDOW as isize / 2 } else { 0 });
        let shifted = self.attention_norm.forward(x.clone()).roll(&[-shift; 2], &[1, 2]);
        let attended = self.attend(windows(shifted), offsets, separation);
        let image =
            attended.reshape([batch, side / WINDOW, side / WINDOW, WINDOW, WINDOW, channels]).swap_dims(2, 3);
        let x = image.reshape(x.dims()).roll(&[shift; 2], &[1, 2]) + x;
        self.down.forward(gelu(self.up.forward(self.mlp_norm.forward(x.clone())))) + x
    }
}

#[derive(Module, Debug)]
pub struct Swin {
    patches: Conv2d,
    first_norm: LayerNorm,
    stages: Vec<Vec<Block>>,
    /// Each makes one token of four.
    merges: Vec<(LayerNorm, Linear)>,
    norm: LayerNorm,
    head: Linear,
}

impl Swin {
    pub fn new(Images { channels, blocks, .. }: Images, device: &Device) -> Self {
        let norm = |width| LayerNormConfig::new(width).init(device);
        let stage = |(stage, depth): (usize, usize)| {
            (0..depth.min(blocks)).map(|_| Block::new(channels << stage, device)).collect()
        };
        let merge = |stage: usize| {
            (
                norm((4 * channels) << stage),
                projection((4 * channels) << stage, (2 * channels) << stage, device),
            )
        };
        Self {
            patches: Conv2dConfig::new([3, channels], [4; 2]).with_stride([4; 2]).init(device),
            first_norm: norm(channels),
            stages: DEPTHS.into_iter().enumerate().map(stage).collect(),
            merges: (0..3).map(merge).collect(),
            norm: norm(8 * channels),
            head: LinearConfig::new(8 * channels, CLASSES).init(device),
        }
    }

    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let (device, mut x) =
            (images.device(), self.first_norm.forward(self.patches.forward(images).permute([0, 2, 3, 1])));
        let offsets = offsets(&device);
        for (stage, blocks) in self.stages.iter().enumerate() {
            let separation =
                Some(x.dims()[1]).filter(|&side| side > WINDOW).map(|side| separation(side, &device));
            for (number, block) in blocks.iter().enumerate() {
                x = block.forward(x, offsets.clone(), separation.clone().filter(|_| number % 2 == 1));
            }
            if let Some((norm, linear)) = self.merges.get(stage) {
                let corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
                    .map(|(row, column)| x.clone().slice(s![.., row..;2, column..;2]));
                x = linear.forward(norm.forward(Tensor::cat(corners.into(), 3)));
            }
        }
        self.head.forward(self.norm.forward(x).flatten::<3>(1, 2).mean_dim(1).squeeze_dim::<2>(1))
    }
}
