//! A convolution as values: a product with channels last, and its bias.

use super::{Source, View, values::Values};
use crate::{operation::Geometry, reason::Reason, strides::Map};
use kerf_core::{Dims, expr::Binary};
use kerf_gemm::Direction;
use std::sync::Arc;

/// A group is a product of its own, and with fewer channels than this it fills little of any tile.
const MIN_GROUP_CHANNELS: usize = 8;

/// Why Burn had better run a convolution whose input and output have these `channels`, if it had.
pub fn check(geometry: &Geometry, channels: [usize; 2]) -> Result<(), Reason> {
    let is_thin =
        geometry.groups > 1 && channels.iter().all(|count| count / geometry.groups < MIN_GROUP_CHANNELS);
    if is_thin { Err(Reason::Depthwise) } else { Ok(()) }
}

pub fn lower(
    values: &mut Values,
    geometry: &Geometry,
    operands: &[View; 2],
    bias: Option<&View>,
    shape: &[usize],
) -> View {
    let mut order: Dims = (0..shape.len()).collect();
    // A weight's gradient lies as Burn's weights do, since an optimizer reads them side by side.
    if geometry.direction != Direction::WeightGradient {
        order[1..].rotate_left(1);
    }
    let layout = Map::new(shape, &Map::in_order(shape, &order).strides);
    let operands = operands.each_ref().map(|operand| values.storable(operand, values.dtype));
    let source =
        Source::Convolution { operands, position: values.origin, geometry: Arc::new(geometry.clone()) };
    let product = values.add(source, shape, layout);
    let Some(bias) = bias else { return product };
    let bias = (2..shape.len()).fold(bias.clone(), |bias, _| bias.stack(1, 1));
    values.binary(Binary::Add, &product, &bias.expand(shape))
}
