//! Convolutions and their gradients.

use super::{
    epilogue::{self, Parts},
    expression::Expression,
    refusal::Refusal,
};
use crate::{ir::Geometry, target::Target};
use kerf_core::TensorLayout;
use kerf_gemm::{Convolution, Direction, Error};

/// Refuses a convolution that has no kernel even without an epilogue.
pub fn accepts_product(
    target: &Target,
    geometry: &Geometry,
    [a, b, output]: [TensorLayout; 3],
) -> Result<(), Error> {
    Convolution::of(geometry.clone(), [a, b], vec![output]).check(&target.device)
}

pub(crate) fn accepts(expression: &Expression, target: &Target, geometry: &Geometry) -> Result<(), Refusal> {
    epilogue::suits(expression, |map| {
        geometry.direction != Direction::WeightGradient && map.strides[1] <= 1
    })?;
    Ok(lower(expression, target, geometry)?.check(&target.device)?)
}

pub(crate) fn lower(
    expression: &Expression,
    target: &Target,
    geometry: &Geometry,
) -> Result<Convolution, Error> {
    let Parts { operands, epilogue, inputs, outputs } = epilogue::parts(expression)?;
    let convolution = Convolution::of(geometry.clone(), operands, outputs);
    Ok(convolution.with_epilogue(epilogue, inputs).with_f32_policy(target.f32_policy))
}
