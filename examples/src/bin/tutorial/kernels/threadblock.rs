//! A block loads each tile of A and B once, into shared memory, for all its threads.

use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: kernel
pub const THREADS: usize = 256;
pub const SIDE: usize = 16;

/// An element of a row-major matrix, or zero if there is none at that place.
#[cube]
pub fn element(matrix: &[f32], row: usize, column: usize, rows: usize, columns: usize) -> f32 {
    let mut value = 0.0f32;
    if row < rows && column < columns {
        value = matrix[row * columns + column];
    }
    value
}

#[cube(launch_unchecked)]
pub fn tiled(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_X as usize / SIDE, UNIT_POS_X as usize % SIDE);
    let (row, column) = (CUBE_POS_Y as usize * SIDE + y, CUBE_POS_X as usize * SIDE + x);

    let mut sum = 0.0f32;
    for start in range_stepped(0usize, k, SIDE) {
        a_tile[y * SIDE + x] = element(a, row, start + x, m, k);
        b_tile[y * SIDE + x] = element(b, start + y, column, k, n);
        sync_cube(); // Both tiles are whole.
        #[unroll]
        for i in 0..SIDE {
            sum += a_tile[y * SIDE + i] * b_tile[i * SIDE + x];
        }
        sync_cube(); // Nobody reads them any more.
    }
    if row < m && column < n {
        c[row * n + column] = sum;
    }
}
// ANCHOR_END: kernel

/// What `launch_unchecked` is for such a kernel.
type Gemm = unsafe fn(&Client, CubeCount, CubeDim, BufferArg, BufferArg, BufferArg, usize, usize, usize);

// ANCHOR: launch
/// Launches a block of 256 threads for each square tile of C.
pub fn launch_tiles(problem: &Problem, side: usize, kernel: Gemm) {
    let Problem { client, sizes: [m, n, k], a, b, c, .. } = problem;
    let blocks = CubeCount::Static(n.div_ceil(side) as u32, m.div_ceil(side) as u32, 1);
    let threads = CubeDim::new_1d(THREADS as u32);
    // SAFETY: each buffer holds its matrix, and these kernels stay within M, N and K.
    unsafe { kernel(client, blocks, threads, a.argument(), b.argument(), c.argument(), *m, *n, *k) }
}

pub fn launch(problem: &Problem) {
    launch_tiles(problem, SIDE, tiled::launch_unchecked);
}
// ANCHOR_END: launch
