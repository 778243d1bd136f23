//! Making a model's parameters before its first step.

use burn::{
    module::{Module, ModuleVisitor, Param},
    tensor::{Bool, Int, Tensor},
};

/// Makes the parameters of `model` now, and not at their first use.
///
/// Burn runs all that is queued whenever it makes a parameter, so a first step is many small programs. After this call it is
/// the same program as later steps, and compiles no kernels that only it needs.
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
