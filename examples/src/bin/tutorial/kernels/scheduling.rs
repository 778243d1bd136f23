//! Kerf's own kernels, on a plan of our choice.

use crate::problem::Problem;
use anyhow::{Context, Result};
use kerf_gemm::{Buffers, Device, Gemm, Plan};

// ANCHOR: plan
/// The problem, as Kerf takes it: the shapes, strides and types of A, B and the outputs.
pub fn gemm(problem: &Problem) -> Gemm {
    Gemm::new(problem.a.layout.clone(), problem.b.layout.clone(), [problem.c.layout.clone()])
}

/// Of the plans that are `wanted`, the one that Kerf expects to be fastest.
pub fn plan(problem: &Problem, wanted: impl Fn(&Plan) -> bool) -> Result<Plan> {
    let plans = gemm(problem).candidates(&Device::of(&problem.client))?;
    plans.into_iter().find(wanted).context("Kerf has no such plan for this device and size")
}

pub fn launch(problem: &Problem, plan: &Plan) -> Result<()> {
    let outputs = [&problem.c.handle];
    Ok(plan.launch(&problem.client, &Buffers::new(&problem.a.handle, &problem.b.handle, &outputs))?)
}
// ANCHOR_END: plan

/// The same without waiting to hear that it was queued, which takes longer than a short kernel runs.
pub fn launch_again(problem: &Problem, plan: &Plan) -> Result<()> {
    let outputs = [&problem.c.handle];
    Ok(plan.launch_again(&problem.client, &Buffers::new(&problem.a.handle, &problem.b.handle, &outputs))?)
}
