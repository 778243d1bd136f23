//! Burn's convolutions of every rank, transposed or not, and their gradients, as one description.

use burn_ir::{ModuleOperationIr, OperationIr, TensorIr};
use kerf_compiler::ir::Geometry;
use kerf_gemm::Direction;

#[derive(Clone, Debug)]
pub struct Convolve {
    pub geometry: Geometry,
    /// A and B of [`kerf_gemm::Convolution`].
    pub operands: [TensorIr; 2],
    pub bias: Option<TensorIr>,
    pub out: TensorIr,
}

/// Burn gives some paddings as one number for both ends.
trait Padding: Copy {
    fn ends(self) -> (usize, usize);
}

impl Padding for usize {
    fn ends(self) -> (usize, usize) {
        (self, self)
    }
}

impl Padding for (usize, usize) {
    fn ends(self) -> (usize, usize) {
        self
    }
}

pub fn as_convolution(operation: &OperationIr) -> Option<Convolve> {
    use ModuleOperationIr::*;
    // Burn has a struct for each rank, with the same fields.
    macro_rules! convolve {
        ($op:ident, $direction:ident, $a:ident, $b:ident, $bias:expr) => {
            Convolve {
                geometry: Geometry {
                    direction: Direction::$direction,
                    stride: $op.options.stride[..].into(),
                    dilation: $op.options.dilation[..].into(),
                    padding: $op.options.padding.map(Padding::ends).into(),
                    groups: $op.options.groups,
                },
                operands: [$op.$a.clone(), $op.$b.clone()],
                bias: $bias,
                out: $op.out.clone(),
            }
        };
    }
    let OperationIr::Module(module) = operation else { return None };
    Some(match module {
        Conv1d(op) => convolve!(op, Forward, x, weight, op.bias.clone()),
        Conv2d(op) => convolve!(op, Forward, x, weight, op.bias.clone()),
        Conv3d(op) => convolve!(op, Forward, x, weight, op.bias.clone()),
        ConvTranspose1d(op) => convolve!(op, InputGradient, x, weight, op.bias.clone()),
        ConvTranspose2d(op) => convolve!(op, InputGradient, x, weight, op.bias.clone()),
        ConvTranspose3d(op) => convolve!(op, InputGradient, x, weight, op.bias.clone()),
        Conv1dXBackward(op) => convolve!(op, InputGradient, output_grad, weight, None),
        Conv2dXBackward(op) => convolve!(op, InputGradient, output_grad, weight, None),
        Conv3dXBackward(op) => convolve!(op, InputGradient, output_grad, weight, None),
        Conv1dWeightBackward(op) => convolve!(op, WeightGradient, x, output_grad, None),
        Conv2dWeightBackward(op) => convolve!(op, WeightGradient, x, output_grad, None),
        Conv3dWeightBackward(op) => convolve!(op, WeightGradient, x, output_grad, None),
        _ => return None,
    })
}

/// Whether it is one of the convolutions that Kerf has no kernels for.
pub fn is_deformable(operation: &OperationIr) -> bool {
    use ModuleOperationIr::{DeformableConv2d, DeformableConv2dBackward};
    matches!(operation, OperationIr::Module(DeformableConv2d(_) | DeformableConv2dBackward(_)))
}
