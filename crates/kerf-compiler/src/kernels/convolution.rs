//! Convolutions and their gradients.

use super::{
    epilogue::{self, Parts},
    expression::Expression,
    refusal::Refusal,
};
use crate::{ir::Geometry, target::Target};
use kerf_core::TensorLayout;
use kerf_gemm::{Convolution, ConvolutionPlan, Direction, Error};
use std::{collections::HashMap, sync::Arc};

pub(crate) type Plans = HashMap<Convolution, Arc<ConvolutionPlan>>;

/// Refuses a convolution that has no kernel even without an epilogue.
pub fn accepts_product(
    target: &Target,
    geometry: &Geometry,
    [a, b, output]: [TensorLayout; 3],
) -> Result<(), Error> {
    plain(geometry, a, b, vec![output]).check(&target.device)
}

pub(crate) fn accepts(expression: &Expression, target: &Target, geometry: &Geometry) -> Result<(), Refusal> {
    epilogue::suits(expression, |map| {
        geometry.direction != Direction::WeightGradient && map.strides[1] <= 1
    })?;
    Ok(describe(expression, target, geometry)?.check(&target.device)?)
}

pub(crate) fn lower(
    expression: &Expression,
    target: &Target,
    geometry: &Geometry,
    plans: &mut Plans,
) -> Result<Arc<ConvolutionPlan>, Error> {
    let convolution = describe(expression, target, geometry)?;
    if !plans.contains_key(&convolution) {
        plans.insert(convolution.clone(), Arc::new(convolution.plan(&target.device)?));
    }
    Ok(plans[&convolution].clone())
}

fn describe(expression: &Expression, target: &Target, geometry: &Geometry) -> Result<Convolution, Error> {
    let Parts { operands: [a, b], epilogue, inputs, outputs } = epilogue::parts(expression)?;
    Ok(plain(geometry, a, b, outputs).with_epilogue(epilogue, inputs).with_f32_policy(target.f32_policy))
}

pub(crate) fn plain(
    geometry: &Geometry,
    a: TensorLayout,
    b: TensorLayout,
    outputs: Vec<TensorLayout>,
) -> Convolution {
    Convolution::in_direction(geometry.direction, a, b, outputs)
        .with_stride(&geometry.stride)
        .with_dilation(&geometry.dilation)
        .with_padding(&geometry.padding)
        .with_groups(geometry.groups)
}
