//! Starting to compile before a program runs: all of its kernels at once, and the GEMMs that are likely to follow.

use crate::{device::Device, settings::STAND_IN};
use kerf_compiler::{
    ir::strides::{Map, constant},
    kernels::Problem,
    program::{Buffer, Program},
};
use kerf_core::{
    TensorLayout,
    compile::{self, Urgency},
    launch::Planned,
};
use kerf_gemm::{Activation, Epilogue, Gemm};

/// A layer of this width gets the kernels that most layers get.
const USUAL_WIDTH: usize = 2048;

/// `forecasts` asks for the GEMMs that are likely to follow `program`.
pub fn compile_ahead<'a>(
    program: &Program,
    new: impl Iterator<Item = (&'a Problem, &'a dyn Planned)>,
    forecasts: bool,
    device: &Device,
) {
    let client = &device.client;
    if STAND_IN.get().is_some() || !compile::compiles_ahead(client) {
        return;
    }
    let layer = layer_of_new_weight(program).filter(|_| forecasts);
    let mut likely = layer.map_or_else(Vec::new, |layer| relatives(&layer, device));
    for (problem, plan) in new {
        plan.compile_ahead(client, Urgency::Needed);
        if let (Problem::Gemm(members), true) = (problem, forecasts)
            && let [gemm] = &members[..]
        {
            likely.extend(relatives(gemm, device));
        }
    }
    likely
        .iter()
        .flat_map(|gemm| gemm.plan(&device.target.device))
        .for_each(|plan| plan.compile_ahead(client, Urgency::Likely));
}

/// Burn makes each weight just before its first use, in a window of its own. Those windows fill the queue of the device's
/// thread while that waits for a compile, so a layer's GEMM is seen late. Its weight is the first sign of it.
fn layer_of_new_weight(program: &Program) -> Option<Gemm> {
    let [result] = &program.results[..] else { return None };
    let Buffer { dtype, shape, .. } = &program.buffers[result.buffer];
    let matrix = || TensorLayout::new(*dtype, &[USUAL_WIDTH; 2]);
    (program.inputs == 0 && shape.len() == 2 && dtype.is_float())
        .then(|| Gemm::new(matrix(), matrix(), [matrix()]))
}

/// The same product as a layer, with and without a bias and a residual, and its two gradients. A tensor that is used
/// twice has its gradients added up. A wrong guess costs one needless compile.
fn relatives(gemm: &Gemm, device: &Device) -> Vec<Gemm> {
    let Some([a, b]) = gemm.plain_operands().map(|operands| operands.map(TensorLayout::clone)) else {
        return Vec::new();
    };
    let in_rows =
        |shape: &[usize]| Map::padded(&constant(shape), a.dtype()).layout(a.dtype(), &constant(shape)).hint();
    let mut shape: Vec<_> = a.shape().iter().zip(b.shape()).map(|(&of_a, &of_b)| of_a.max(of_b)).collect();
    let rank = shape.len();
    (shape[rank - 2], shape[rank - 1]) = (a.shape()[rank - 2], b.shape()[rank - 1]);
    let (product, of_a, of_b) = (in_rows(&shape), in_rows(a.shape()), in_rows(b.shape()));
    let bias = TensorLayout::new(product.dtype(), &shape[rank - 1..]);
    let add = Epilogue::bias(Activation::Identity);
    let add_twice = Epilogue::build(|graph| graph.store(graph.accumulator() + graph.input() + graph.input()));

    let forward = Gemm::new(a.clone(), b.clone(), [product.clone()]);
    let a_gradient = Gemm::new(product.clone(), b.transposed(), [of_a.clone()]).summing_batches();
    let b_gradient = Gemm::new(a.transposed(), product.clone(), [of_b]).summing_batches();
    let mut gemms = vec![forward.clone(), a_gradient.clone(), b_gradient];
    if let (true, Ok(add_twice)) = (device.target.fuses, add_twice) {
        gemms.extend([
            forward.clone().with_epilogue(add.clone(), [bias.clone()]),
            forward.with_epilogue(add_twice, [bias, product]),
            a_gradient.with_epilogue(add, [of_a]),
        ]);
    }
    gemms.into_iter().map(|gemm| gemm.with_f32_policy(device.target.f32_policy)).collect()
}
