//! The sizes of a convolution.

use kerf_gemm::{Convolution, DType, Direction, Geometry, TensorLayout};

/// One spatial axis.
#[derive(Clone, Copy, Debug)]
pub struct Axis {
    pub length: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    pub padding: (usize, usize),
}

impl Axis {
    pub const fn new(length: usize, taps: usize, stride: usize, padding: usize) -> Self {
        Self { length, taps, stride, dilation: 1, padding: (padding, padding) }
    }

    /// How much of the padded input the kernel covers in one place.
    pub fn span(&self) -> usize {
        (self.taps - 1) * self.dilation + 1
    }

    fn places(&self) -> usize {
        (self.padding.0 + self.length + self.padding.1).saturating_sub(self.span()) / self.stride + 1
    }
}

#[derive(Clone, Debug)]
pub struct Layer {
    pub batch: usize,
    pub groups: usize,
    /// The input and output channels of one group.
    pub channels: [usize; 2],
    pub axes: Vec<Axis>,
}

pub const DIRECTIONS: [Direction; 3] =
    [Direction::Forward, Direction::InputGradient, Direction::WeightGradient];

/// A dense tensor whose second axis is innermost.
pub fn channels_last(dtype: DType, shape: &[usize]) -> TensorLayout {
    let stride = |axis: usize| match axis {
        1 => 1,
        _ => shape[1] * shape[axis.max(1) + 1..].iter().product::<usize>(),
    };
    TensorLayout::new(dtype, shape).with_strides(&(0..shape.len()).map(stride).collect::<Vec<_>>())
}

impl Layer {
    pub fn new(batch: usize, channels: [usize; 2], axes: &[Axis]) -> Self {
        Self { batch, groups: 1, channels, axes: axes.to_vec() }
    }

    /// Puts what stands for the input, the weight and the output into the order of A, B and the result.
    pub fn arrange<T>(direction: Direction, [input, weight, output]: [T; 3]) -> [T; 3] {
        match direction {
            Direction::Forward => [input, weight, output],
            Direction::InputGradient => [output, weight, input],
            _ => [input, output, weight],
        }
    }

    /// The shapes of the input, the weight and the output.
    pub fn shapes(&self) -> [Vec<usize>; 3] {
        let shape = |front: [usize; 2], extent: fn(&Axis) -> usize| {
            front.into_iter().chain(self.axes.iter().map(extent)).collect()
        };
        let [inputs, outputs] = self.channels.map(|channels| channels * self.groups);
        [
            shape([self.batch, inputs], |axis| axis.length),
            shape([outputs, self.channels[0]], |axis| axis.taps),
            shape([self.batch, outputs], Axis::places),
        ]
    }

    pub fn convolution(
        &self,
        direction: Direction,
        [a, b]: [&TensorLayout; 2],
        outputs: &[TensorLayout],
    ) -> Convolution {
        let each = |value: fn(&Axis) -> usize| self.axes.iter().map(value).collect();
        let (stride, dilation) = (each(|axis| axis.stride), each(|axis| axis.dilation));
        let padding = self.axes.iter().map(|axis| axis.padding).collect();
        let geometry = Geometry { direction, stride, dilation, padding, groups: self.groups };
        Convolution::of(geometry, [a.clone(), b.clone()], outputs.to_vec())
    }
}
