//! YOLOv8, up to its boxes and their scores. With 32 channels at first it is the small one.

use super::resnet::{ConvNorm, convolution};
use burn::{
    nn::{
        PaddingConfig2d,
        conv::Conv2d,
        pool::{MaxPool2d, MaxPool2dConfig},
    },
    prelude::*,
    tensor::{
        activation::{sigmoid, silu, softmax},
        module::interpolate,
        ops::{InterpolateMode, InterpolateOptions},
    },
};

const CLASSES: usize = 80;
/// Each side of a box is a distribution over this many distances.
const BINS: usize = 16;

#[derive(Module, Debug)]
struct Conv {
    inner: ConvNorm,
}

impl Conv {
    fn new(from: usize, to: usize, kernel: usize, stride: usize, device: &Device) -> Self {
        Self { inner: ConvNorm::new(convolution(from, to, kernel, stride), device) }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        silu(self.inner.forward(x))
    }
}

/// Half of the channels go through a chain of bottlenecks, and all their results are joined.
#[derive(Module, Debug)]
struct C2f {
    first: Conv,
    bottlenecks: Vec<[Conv; 2]>,
    last: Conv,
    is_residual: bool,
}

impl C2f {
    fn new(from: usize, to: usize, depth: usize, is_residual: bool, device: &Device) -> Self {
        Self {
            first: Conv::new(from, to, 1, 1, device),
            bottlenecks: (0..depth)
                .map(|_| [(); 2].map(|()| Conv::new(to / 2, to / 2, 3, 1, device)))
                .collect(),
            last: Conv::new((2 + depth) * to / 2, to, 1, 1, device),
            is_residual,
        }
    }

    fn forward(&self, x: Tensor<4>) -> Tensor<4> {
        let mut parts = self.first.forward(x).chunk(2, 1);
        for [first, second] in &self.bottlenecks {
            let x = parts[parts.len() - 1].clone();
            let y = second.forward(first.forward(x.clone()));
            parts.push(if self.is_residual { x + y } else { y });
        }
        self.last.forward(Tensor::cat(parts, 1))
    }
}

#[derive(Module, Debug)]
pub struct Yolo {
    stem: Conv,
    backbone: Vec<(Conv, C2f)>,
    /// Before and after three pools in a row.
    pyramid: [Conv; 2],
    pool: MaxPool2d,
    up: [C2f; 2],
    down: [(Conv, C2f); 2],
    /// For each scale, a branch for boxes and one for classes.
    heads: Vec<[([Conv; 2], Conv2d); 2]>,
}

impl Yolo {
    pub fn new(channels: usize, device: &Device) -> Self {
        let conv =
            |from, to, kernel, stride| Conv::new(from * channels, to * channels, kernel, stride, device);
        let c2f = |from, to, depth, is_residual| {
            C2f::new(from * channels, to * channels, depth, is_residual, device)
        };
        let branch = |from: usize, width: usize, to: usize| {
            (
                [from, width].map(|from| Conv::new(from, width, 3, 1, device)),
                convolution(width, to, 1, 1).init(device),
            )
        };
        let head = |from: usize| {
            [
                branch(from * channels, 4 * BINS, 4 * BINS),
                branch(from * channels, CLASSES.max(4 * channels), CLASSES),
            ]
        };
        Self {
            stem: Conv::new(3, channels, 3, 2, device),
            backbone: [(2, 1), (4, 2), (8, 2), (16, 1)]
                .map(|(to, depth)| (conv(to / 2, to, 3, 2), c2f(to, to, depth, true)))
                .into(),
            pyramid: [conv(16, 8, 1, 1), conv(32, 16, 1, 1)],
            pool: MaxPool2dConfig::new([5; 2])
                .with_strides([1; 2])
                .with_padding(PaddingConfig2d::Explicit(2, 2, 2, 2))
                .init(),
            up: [c2f(24, 8, 1, false), c2f(12, 4, 1, false)],
            down: [4, 8].map(|from| (conv(from, from, 3, 2), c2f(3 * from, 2 * from, 1, false))),
            heads: [4, 8, 16].map(head).into(),
        }
    }

    /// `[batch, 4 + classes, anchors]`: each anchor's box as a centre and a size, and then its scores.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<3> {
        let (pixels, mut x, mut stages) = (images.dims()[2], self.stem.forward(images), Vec::new());
        for (shrink, block) in &self.backbone {
            x = block.forward(shrink.forward(x));
            stages.push(x.clone());
        }
        let mut pooled = vec![self.pyramid[0].forward(x)];
        (0..3).for_each(|last| pooled.push(self.pool.forward(pooled[last].clone())));
        let coarse = self.pyramid[1].forward(Tensor::cat(pooled, 1));

        let joined = |block: &C2f, first, second| block.forward(Tensor::cat(vec![first, second], 1));
        let middle = joined(&self.up[0], doubled(coarse.clone()), stages[2].clone());
        let mut scales = vec![joined(&self.up[1], doubled(middle.clone()), stages[1].clone())];
        for ((shrink, block), other) in self.down.iter().zip([middle, coarse]) {
            scales.push(joined(block, shrink.forward(scales[scales.len() - 1].clone()), other));
        }
        let detect = |(x, branches): (Tensor<4>, &[([Conv; 2], Conv2d); 2])| {
            let [sides, classes] = branches
                .each_ref()
                .map(|([first, second], last)| last.forward(second.forward(first.forward(x.clone()))));
            Tensor::cat(vec![boxes(sides, pixels), sigmoid(classes).flatten(2, 3)], 1)
        };
        Tensor::cat(scales.into_iter().zip(&self.heads).map(detect).collect(), 2)
    }
}

fn doubled(x: Tensor<4>) -> Tensor<4> {
    interpolate(
        x.clone(),
        InterpolateOptions::new(InterpolateMode::Nearest).with_output_size([2 * x.dims()[2]; 2]),
    )
}

/// From the logits of each cell's distances to the four sides.
fn boxes(logits: Tensor<4>, pixels: usize) -> Tensor<3> {
    let ([batch, _, side, _], device) = (logits.dims(), logits.device());
    let bins = Tensor::arange(0..BINS as i64, &device).float().reshape([1, 1, BINS, 1]);
    let distances =
        (softmax(logits.reshape([batch, 4, BINS, side * side]), 2) * bins).sum_dim(2).squeeze_dim::<3>(2);
    let cells = Tensor::arange(0..(side * side) as i64, &device);
    let anchors = Tensor::stack::<2>(vec![cells.clone() % side as i64, cells / side as i64], 0)
        .float()
        .unsqueeze::<3>()
        + 0.5;
    let [before, after] = [0, 2].map(|start| distances.clone().narrow(1, start, 2));
    Tensor::cat(vec![anchors + (after.clone() - before.clone()) / 2.0, before + after], 1)
        * (pixels / side) as f64
}
