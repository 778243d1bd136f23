//! The next tile is on its way while the block multiplies this one.

use super::{
    thread::{DEPTH, Placement, TILE},
    threadblock::{THREADS, launch_tiles},
    vectors::{A_ELEMENTS, Four, fetch, multiply, stash, store, zeros},
    warp::Interleaved,
};
use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn pipelined(a: &[Four], b: &[Four], c: &mut [Four], m: usize, n: usize, k: usize) {
    let mut a_tiles = Shared::<[f32]>::new_slice(2 * A_ELEMENTS);
    let mut b_tiles = Shared::<[Four]>::new_slice(2 * THREADS);
    let mut sums = zeros();

    let (mut from_a, mut from_b) = fetch(a, b, 0usize, m, n, k);
    for step in 0..(k + DEPTH - 1) / DEPTH {
        // Only now does the thread wait for the loads that it started a step ago.
        stash(from_a, from_b, &mut a_tiles, &mut b_tiles, step % 2);
        let (next_a, next_b) = fetch(a, b, (step + 1) * DEPTH, m, n, k);
        from_a = next_a;
        from_b = next_b;
        sync_cube(); // This step's stage is whole, and nobody reads the other any more.
        // A thread with no row inside C has nothing to multiply. The branch also keeps the compiler from
        // putting the loads off, which it would do to save registers.
        if CUBE_POS_Y as usize * TILE + Interleaved::row(UNIT_POS_X as usize, 0usize) < m {
            multiply(&a_tiles, &b_tiles, step % 2, &mut sums);
        }
    }
    store(&sums, c, m, n);
}
// ANCHOR_END: kernel

pub fn launch(problem: &Problem) {
    launch_tiles(problem, TILE, pipelined::launch_unchecked);
}
