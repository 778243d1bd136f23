//! An activation that Kerf has no name for, computed before the sums leave their registers.

use crate::problem::Problem;
use anyhow::Result;
use kerf_gemm::{Activation, Buffers, Epilogue, Gemm};

// ANCHOR: epilogue
/// `relu(A x B + bias)`, squared.
pub fn gemm(problem: &Problem) -> Result<Gemm> {
    let squared_relu = Epilogue::build(|graph| {
        let positive = (graph.accumulator() + graph.input()).activate(Activation::Relu);
        graph.store(positive * positive);
    })?;
    let gemm = Gemm::new(problem.a.layout.clone(), problem.b.layout.clone(), [problem.c.layout.clone()]);
    Ok(gemm.with_epilogue(squared_relu, [problem.bias.layout.clone()]))
}

pub fn launch(problem: &Problem, gemm: &Gemm) -> Result<()> {
    let (inputs, outputs) = ([&problem.bias.handle], [&problem.c.handle]);
    let buffers = Buffers::new(&problem.a.handle, &problem.b.handle, &outputs).with_inputs(&inputs);
    gemm.launch(&problem.client, &buffers)?;
    Ok(())
}
// ANCHOR_END: epilogue

/// What that should give.
pub fn on_the_host(product: f32, bias: f32) -> f32 {
    (product + bias).max(0.0).powi(2)
}
