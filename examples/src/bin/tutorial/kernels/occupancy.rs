//! The last kernel, with shared memory that it does not need, so that fewer blocks fit a multiprocessor.

use super::threadblock::{SIDE, THREADS, tiled};
use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn with_ballast(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize, #[comptime] bytes: usize) {
    let mut ballast = Shared::<[f32]>::new_slice(bytes / 4);
    tiled(a, b, c, m, n, k);
    // K is never 0, but the compiler cannot know that, and so keeps the ballast.
    if k == 0 {
        ballast[UNIT_POS_X as usize] = 0.0f32;
        c[0] = ballast[0];
    }
}
// ANCHOR_END: kernel

pub fn launch(problem: &Problem, bytes: usize) {
    let Problem { client, sizes: [m, n, k], a, b, c, .. } = problem;
    let blocks = CubeCount::Static(n.div_ceil(SIDE) as u32, m.div_ceil(SIDE) as u32, 1);
    let (threads, a, b, c) = (CubeDim::new_1d(THREADS as u32), a.argument(), b.argument(), c.argument());
    // SAFETY: each buffer holds its matrix, and the kernel stays within M, N and K.
    unsafe { with_ballast::launch_unchecked(client, blocks, threads, a, b, c, *m, *n, *k, bytes) }
}
