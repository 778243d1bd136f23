//! The naive kernel, with neighbouring threads on neighbouring columns.

use crate::problem::Problem;
use cubecl::prelude::*;

#[cube(launch_unchecked)]
fn coalesced(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    // ANCHOR: kernel
    let column = (CUBE_POS_X * CUBE_DIM_X + UNIT_POS_X) as usize;
    let row = (CUBE_POS_Y * CUBE_DIM_Y + UNIT_POS_Y) as usize;
    // ANCHOR_END: kernel
    if row < m && column < n {
        let mut sum = 0.0f32;
        for i in 0..k {
            sum += a[row * k + i] * b[i * n + column];
        }
        c[row * n + column] = sum;
    }
}

pub fn launch(problem: &Problem) {
    let Problem { client, sizes: [m, n, k], a, b, c, .. } = problem;
    let blocks = CubeCount::Static(n.div_ceil(32) as u32, m.div_ceil(8) as u32, 1);
    let (a, b, c) = (a.argument(), b.argument(), c.argument());
    // SAFETY: each buffer holds its matrix, and the kernel stays within M, N and K.
    unsafe { coalesced::launch_unchecked(client, blocks, CubeDim::new_2d(32, 8), a, b, c, *m, *n, *k) }
}
