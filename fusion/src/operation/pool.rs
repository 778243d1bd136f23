//! Burn's pools and interpolations, in any number of axes, and their gradients.

use burn_ir::{InterpolateModeIr, InterpolateOptionsIr, ModuleOperationIr, TensorIr};
use kerf_compiler::ops::interpolate::Filter;

#[derive(Clone, Debug)]
pub struct Pool {
    pub kind: PoolKind,
    /// The size, the stride, the padding and the dilation along each axis, if its windows slide.
    pub sliding: Vec<[usize; 4]>,
    /// For backward, this is the gradient of forward's result.
    pub input: TensorIr,
    pub out: TensorIr,
    /// Where the maxima lie: a result of forward, and an input of backward.
    pub indices: Option<TensorIr>,
    pub is_backward: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum PoolKind {
    Max,
    Average { counts_padding: bool },
    Adaptive,
    Nearest { is_centred: bool },
    Filter(Filter),
}

/// A number for one axis, or one for each of two.
trait PerAxis {
    fn along(&self, axis: usize) -> usize;
}

impl PerAxis for usize {
    fn along(&self, _: usize) -> usize {
        *self
    }
}

impl PerAxis for [usize; 2] {
    fn along(&self, axis: usize) -> usize {
        self[axis]
    }
}

impl Pool {
    pub(super) fn of(operation: &ModuleOperationIr) -> Option<Self> {
        use {ModuleOperationIr::*, PoolKind::*};
        macro_rules! max {
            ($pool:expr, $op:ident) => {
                $pool.sliding([&$op.kernel_size, &$op.stride, &$op.padding, &$op.dilation])
            };
        }
        macro_rules! average {
            ($direction:ident, $input:expr, $op:ident) => {
                Self::$direction(Average { counts_padding: $op.count_include_pad }, $input, &$op.out)
                    .sliding([&$op.kernel_size, &$op.stride, &$op.padding, &1usize])
            };
        }
        Some(match operation {
            MaxPool1d(op) => max!(Self::forward(Max, &op.x, &op.out), op),
            MaxPool2d(op) => max!(Self::forward(Max, &op.x, &op.out), op),
            MaxPool1dWithIndices(op) => max!(Self::forward(Max, &op.x, &op.out).with(&op.out_indices), op),
            MaxPool2dWithIndices(op) => max!(Self::forward(Max, &op.x, &op.out).with(&op.out_indices), op),
            MaxPool1dWithIndicesBackward(op) => {
                max!(Self::backward(Max, &op.grad, &op.out).with(&op.indices), op)
            }
            MaxPool2dWithIndicesBackward(op) => {
                max!(Self::backward(Max, &op.grad, &op.out).with(&op.indices), op)
            }
            AvgPool1d(op) => average!(forward, &op.x, op),
            AvgPool2d(op) => average!(forward, &op.x, op),
            AvgPool1dBackward(op) => average!(backward, &op.grad, op),
            AvgPool2dBackward(op) => average!(backward, &op.grad, op),
            AdaptiveAvgPool1d(op) => Self::forward(Adaptive, &op.x, &op.out),
            AdaptiveAvgPool2d(op) => Self::forward(Adaptive, &op.x, &op.out),
            AdaptiveAvgPool3d(op) => Self::forward(Adaptive, &op.x, &op.out),
            AdaptiveAvgPool1dBackward(op) => Self::backward(Adaptive, &op.grad, &op.out),
            AdaptiveAvgPool2dBackward(op) => Self::backward(Adaptive, &op.grad, &op.out),
            AdaptiveAvgPool3dBackward(op) => Self::backward(Adaptive, &op.grad, &op.out),
            Interpolate(op) => Self::forward(interpolation(&op.options)?, &op.x, &op.out),
            InterpolateBackward(op) => Self::backward(interpolation(&op.options)?, &op.grad, &op.out),
            _ => return None,
        })
    }

    fn forward(kind: PoolKind, input: &TensorIr, out: &TensorIr) -> Self {
        Self {
            kind,
            sliding: Vec::new(),
            input: input.clone(),
            out: out.clone(),
            indices: None,
            is_backward: false,
        }
    }

    fn backward(kind: PoolKind, gradient: &TensorIr, out: &TensorIr) -> Self {
        Self { is_backward: true, ..Self::forward(kind, gradient, out) }
    }

    fn with(self, indices: &TensorIr) -> Self {
        Self { indices: Some(indices.clone()), ..self }
    }

    fn sliding(self, numbers: [&dyn PerAxis; 4]) -> Self {
        let sliding =
            (0..self.out.shape.len() - 2).map(|axis| numbers.map(|number| number.along(axis))).collect();
        Self { sliding, ..self }
    }
}

fn interpolation(options: &InterpolateOptionsIr) -> Option<PoolKind> {
    let filter = |is_cubic| PoolKind::Filter(Filter { is_cubic, aligns_corners: options.align_corners });
    match options.mode {
        InterpolateModeIr::Nearest => Some(PoolKind::Nearest { is_centred: false }),
        InterpolateModeIr::NearestExact => Some(PoolKind::Nearest { is_centred: true }),
        InterpolateModeIr::Bilinear => Some(filter(false)),
        InterpolateModeIr::Bicubic => Some(filter(true)),
        InterpolateModeIr::Lanczos3 => None,
    }
}
