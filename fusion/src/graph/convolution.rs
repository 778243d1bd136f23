//! A convolution as values: a product with channels last, and its bias.

use super::{Source, View, values::Values};
use crate::{operation::Geometry, strides::Map};
use kerf_core::expr::Binary;
use kerf_gemm::Direction;
use std::sync::Arc;

pub fn lower(
    values: &mut Values,
    geometry: &Geometry,
    operands: &[View; 2],
    bias: Option<&View>,
    shape: &[usize],
) -> View {
    // A weight's gradient lies as Burn's weights do, since an optimizer reads them side by side.
    let layout = if geometry.direction == Direction::WeightGradient {
        Map::dense(shape)
    } else {
        Map::channels_last(shape)
    };
    let operands = operands.each_ref().map(|operand| values.storable(operand, values.dtype));
    let source =
        Source::Convolution { operands, position: values.origin, geometry: Arc::new(geometry.clone()) };
    let product = values.add(source, shape, layout);
    let Some(bias) = bias else { return product };
    let bias = (2..shape.len()).fold(bias.clone(), |bias, _| bias.stack(1, 1));
    values.binary(Binary::Add, &product, &bias.expand(shape))
}
