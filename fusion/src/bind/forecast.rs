//! Starting to compile before a program runs: all of its kernels at once, and the GEMMs that are likely to follow.

use crate::{
    coverage::Coverage,
    program::{Program, Work},
    settings::interprets,
    strides::Map,
};
use kerf_core::{
    TensorLayout,
    compile::{self, Urgency},
};
use kerf_gemm::{Activation, Epilogue, Gemm};
use std::collections::HashSet;

pub fn compile_ahead(program: &Program, coverage: &Coverage) {
    let client = &coverage.client;
    if interprets() || !compile::compiles_ahead(client) {
        return;
    }
    let start = |gemm: &Gemm, urgency| {
        gemm.plan(&coverage.target.device).iter().for_each(|plan| plan.compile_ahead(client, urgency))
    };
    let (mut gemms, mut launches, mut attentions) = (HashSet::new(), HashSet::new(), HashSet::new());
    let (mut convolutions, mut groups) = (HashSet::new(), HashSet::new());
    for step in &program.steps {
        match &step.work {
            Work::Gemm(gemm) if gemms.insert(gemm) => start(gemm, Urgency::Needed),
            Work::Gemms(group) if groups.insert(&group.0) => group.1.compile_ahead(client, Urgency::Needed),
            Work::Convolution(kernels) if convolutions.insert(&kernels.0) => {
                kernels.1.compile_ahead(client, Urgency::Needed)
            }
            Work::Rows(slots) if launches.insert((slots[0].plan.identity(), slots.len())) => {
                compile::start(client, slots[0].plan.kernels(client, slots.len()), Urgency::Needed);
            }
            Work::RowSums(sums) => compile::start(client, sums.kernels(client), Urgency::Needed),
            Work::Attention(kernels) if attentions.insert(&kernels.0) => {
                compile::start(client, kernels.1.kernels(client), Urgency::Needed);
            }
            _ => {}
        }
    }
    gemms
        .into_iter()
        .flat_map(|gemm| relatives(gemm, coverage))
        .for_each(|gemm| start(&gemm, Urgency::Likely));
}

/// The same product as a layer, with and without a bias and a residual, and its two gradients. A tensor that is used
/// twice has its gradients added up. A wrong guess costs one needless compile.
fn relatives(gemm: &Gemm, coverage: &Coverage) -> Vec<Gemm> {
    let Some([a, b]) = gemm.plain_operands().map(|operands| operands.map(TensorLayout::clone)) else {
        return Vec::new();
    };
    let in_rows = |shape: &[usize]| Map::padded(shape, a.dtype()).layout(a.dtype(), shape);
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
    if let (true, Ok(add_twice)) = (coverage.fuses(), add_twice) {
        gemms.extend([
            forward.clone().with_epilogue(add.clone(), [bias.clone()]),
            forward.with_epilogue(add_twice, [bias, product]),
            a_gradient.with_epilogue(add, [of_a]),
        ]);
    }
    gemms.into_iter().map(|gemm| gemm.with_f32_policy(coverage.target.f32_policy)).collect()
}
