//! A convolution with one channel in each group, or a few, as the one problem of the kernel that stages its image.

use super::{
    operands::Grouped,
    problem::{Convolution, Direction},
};
use crate::{
    error::Operand,
    problem::{Depthwise, Halo, HaloAxis, Problem, StoredOperand, single_stride},
};
use kerf_core::global::Matrices;
use kerf_layout::MatrixCoord;

impl Convolution {
    /// The problem, if it has no dilation, in one or two dimensions. A weight's gradient must be depthwise.
    pub(super) fn with_halo(&self) -> Option<Problem> {
        let (gemm, geometry, [input, weight, output]) = (&self.parts, &self.geometry, self.roles());
        let (rank, channels, group) = (geometry.stride.len(), weight.shape()[0], weight.shape()[1]);
        let has_small_groups = geometry.groups > 1
            && channels == geometry.groups * group
            && geometry.direction != Direction::WeightGradient;
        let is_dense = (0..rank).all(|axis| geometry.dilation[axis] == 1 || weight.shape()[axis + 2] == 1);
        let is_empty = self.roles().iter().any(|tensor| tensor.shape().contains(&0));
        if !(self.is_depthwise() || has_small_groups) || rank > 2 || !is_dense || is_empty {
            return None;
        }
        let is_reversed = geometry.direction == Direction::InputGradient;
        let mut axes = [HaloAxis::UNIT; 2];
        for (number, axis) in axes[2 - rank..].iter_mut().enumerate() {
            let [inputs, taps, outputs] = [input, weight, output].map(|tensor| tensor.shape()[number + 2]);
            let (stride, before) = (geometry.stride[number], geometry.padding[number].0 as isize);
            *axis = if is_reversed {
                let start = before + 1 - taps as isize;
                HaloAxis { extent: outputs, pixels: inputs, taps, stride: 1, spread: stride, start }
            } else {
                HaloAxis { extent: inputs, pixels: outputs, taps, stride, spread: 1, start: -before }
            };
        }
        let [outputs, inputs] = [0, 1].map(|axis| weight.strides()[axis]);
        let group_strides = if is_reversed { [inputs, outputs] } else { [outputs, inputs] };
        let halo = Halo { images: input.shape()[0], axes, is_reversed, group, group_strides };

        let tap_stride = single_stride(&Vec::from_iter(weight.axes().skip(2)))?;
        let weights = Matrices {
            dtype: weight.dtype(),
            offset: weight.offset(),
            batch: [0][..].into(),
            strides: MatrixCoord::new(weight.strides()[0], tap_stride),
        };
        let image = |layout, source| Grouped::image(layout, layout.shape(), 1).operand(source, true);
        let (source, halo) = (image(&gemm.a, Operand::A), Some(halo));
        Some(if geometry.direction == Direction::WeightGradient {
            let taps = weight.shape()[2..].iter().product();
            Problem {
                k: output.shape().iter().product::<usize>() / channels,
                operands: [source, image(&gemm.b, Operand::B).transposed()],
                depthwise: Some(Depthwise::Pixels),
                halo,
                ..self.without_terms(1, taps, channels, Vec::new(), vec![weights.transposed()])
            }
        } else {
            Problem {
                k: weight.shape()[1..].iter().product(),
                operands: [
                    source,
                    StoredOperand { source: Operand::B, packs: Vec::new(), matrices: weights },
                ],
                depthwise: Some(Depthwise::Taps),
                halo,
                ..self.results_of(&[], 1)
            }
        })
    }
}
