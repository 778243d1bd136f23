//! Making a model's parameters before its first step.

use burn::{
    module::{Module, ModuleVisitor, Param},
    tensor::{Bool, Int, Tensor},
};

/// Makes the parameters of `model` now, and not at their first use.
///
/// Burn runs all that is queued whenever it makes a parameter. That splits a first step between forward and backward, so
/// [fused attention](crate::Config::attention) must store its scores after all, and a long sequence may not fit.
///
/// ```
/// use burn::{nn::LinearConfig, prelude::*};
///
/// let model = LinearConfig::new(4, 4).init(&Device::wgpu(burn::tensor::DeviceKind::DefaultDevice));
/// burn_kerf::materialize(&model);
/// assert!(model.weight.is_initialized());
/// ```
pub fn materialize(model: &impl Module) {
    model.visit(&mut User);
}

struct User;

impl ModuleVisitor for User {
    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
        parameter.val();
    }

    fn visit_int<const D: usize>(&mut self, parameter: &Param<Tensor<D, Int>>) {
        parameter.val();
    }

    fn visit_bool<const D: usize>(&mut self, parameter: &Param<Tensor<D, Bool>>) {
        parameter.val();
    }
}
