//! The strides that Burn's own kernels are expected to give a result. A wrong guess costs a copy.

use crate::{
    coverage::Target,
    strides::{Map, burns_pitch, channels_last_order},
};
use burn_ir::{BaseOperationIr, ModuleOperationIr, OperationIr};
use kerf_core::{DType, Dims};

pub fn expected_layout(
    operation: &OperationIr,
    joins_images: bool,
    shape: &[usize],
    dtype: DType,
    target: &Target,
) -> Map {
    let is_image = (joins_images || is_channels_last(operation)) && shape.len() > 2;
    let order: Dims = if is_image { channels_last_order(shape.len()) } else { (0..shape.len()).collect() };
    // A reshape mostly keeps the memory of a dense tensor.
    let is_view = matches!(operation, OperationIr::BaseInt(BaseOperationIr::Reshape(_)));
    let mut padded = Dims::from(shape);
    if let Some((&row, alignment)) = order.last().zip(target.burns_alignment.filter(|_| !is_view)) {
        padded[row] = burns_pitch(shape[row], dtype.size(), alignment);
    }
    Map::new(shape, &Map::in_order(&padded, &order).strides)
}

fn is_channels_last(operation: &OperationIr) -> bool {
    use ModuleOperationIr::*;
    matches!(
        operation,
        OperationIr::Module(
            Conv1d(_)
                | Conv1dXBackward(_)
                | Conv1dWeightBackward(_)
                | Conv2d(_)
                | Conv2dXBackward(_)
                | Conv2dWeightBackward(_)
                | Conv3d(_)
                | ConvTranspose2d(_)
                | AvgPool2d(_)
                | AvgPool2dBackward(_)
                | AdaptiveAvgPool2d(_)
                | AdaptiveAvgPool2dBackward(_)
                | MaxPool2d(_)
                | MaxPool2dWithIndices(_)
                | MaxPool2dWithIndicesBackward(_)
                | Interpolate(_)
                | InterpolateBackward(_)
        )
    )
}
