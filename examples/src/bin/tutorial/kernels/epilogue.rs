//! An activation that Kerf has no name for, as a kernel of its own and as an epilogue.

use super::{scheduling::gemm, threadblock::THREADS};
use crate::problem::Problem;
use anyhow::Result;
use cubecl::prelude::*;
use half::bf16;
use kerf_gemm::{Activation, Buffers, DType, Epilogue};

/// What both ways should give.
pub fn on_the_host(product: f32, bias: f32) -> f32 {
    (product + bias).max(0.0).powi(2)
}

// ANCHOR: apart
#[cube(launch_unchecked)]
fn finish<F: Float>(c: &mut [Vector<F, Const<4>>], bias: &[Vector<F, Const<4>>], m: usize, n: usize) {
    let index = CUBE_POS_X as usize * THREADS + UNIT_POS_X as usize;
    if index < m * n / 4 {
        let positive = max(c[index] + bias[index % (n / 4)], Vector::new(F::new(0.0f32)));
        c[index] = positive * positive;
    }
}
// ANCHOR_END: apart

pub fn launch_apart(problem: &Problem) -> Result<()> {
    let Problem { client, sizes: [m, n, _], a, b, c, bias } = problem;
    gemm(problem).launch(client, &Buffers::new(&a.handle, &b.handle, &[&c.handle]))?;
    let blocks = CubeCount::Static((m * n / 4).div_ceil(THREADS) as u32, 1, 1);
    let is_bf16 = c.layout.dtype() == DType::BF16;
    let kernel = if is_bf16 { finish::launch_unchecked::<bf16> } else { finish::launch_unchecked::<f32> };
    // SAFETY: N is a multiple of four, and the kernel stays within C and the bias.
    unsafe { kernel(client, blocks, CubeDim::new_1d(THREADS as u32), c.argument(), bias.argument(), *m, *n) };
    Ok(())
}

// ANCHOR: epilogue
/// `relu(A x B + bias)`, squared.
pub fn squared_relu() -> Result<Epilogue> {
    Ok(Epilogue::build(|graph| {
        let positive = (graph.accumulator() + graph.input()).activate(Activation::Relu);
        graph.store(positive * positive);
    })?)
}

pub fn launch(problem: &Problem, epilogue: &Epilogue) -> Result<()> {
    let Problem { client, a, b, c, bias, .. } = problem;
    let gemm = gemm(problem).with_epilogue(epilogue.clone(), [bias.layout.clone()]);
    gemm.launch(client, &Buffers::new(&a.handle, &b.handle, &[&c.handle]).with_inputs(&[&bias.handle]))?;
    Ok(())
}
// ANCHOR_END: epilogue
