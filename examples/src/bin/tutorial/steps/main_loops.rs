//! Kerf's own main loops, each forced in turn.

use crate::problem::Problem;
use anyhow::{Context, Result};
use kerf_gemm::{Buffers, Device, Gemm, MainLoop, Plan};

// ANCHOR: force
/// The cheapest plan that uses `main_loop`, if the device has that loop.
pub fn plan(problem: &Problem, main_loop: MainLoop) -> Result<Plan> {
    let gemm = Gemm::new(problem.a.layout.clone(), problem.b.layout.clone(), [problem.c.layout.clone()]);
    let plans = gemm.candidates(&Device::of(&problem.client))?;
    plans.into_iter().find(|plan| plan.main_loop() == main_loop).context("this device has no such loop")
}

pub fn launch(problem: &Problem, plan: &Plan) -> Result<()> {
    let outputs = [&problem.c.handle];
    Ok(plan.launch(&problem.client, &Buffers::new(&problem.a.handle, &problem.b.handle, &outputs))?)
}
// ANCHOR_END: force
