//! The next tile is on its way while the block multiplies this one.

use super::{
    thread::{DEPTH, TILE},
    threadblock::{THREADS, launch_tiles},
    vectors::{Four, fetch, multiply, store, zeros},
};
use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn pipelined(a: &[Four], b: &[Four], c: &mut [Four], m: usize, n: usize, k: usize) {
    let mut a_tiles = Shared::<[Four]>::new_slice(2 * THREADS);
    let mut b_tiles = Shared::<[Four]>::new_slice(2 * THREADS);
    let mut sums = zeros();

    let (from_a, from_b) = fetch(a, b, 0usize, m, n, k);
    a_tiles[UNIT_POS_X as usize] = from_a;
    b_tiles[UNIT_POS_X as usize] = from_b;
    for step in 0..(k + DEPTH - 1) / DEPTH {
        let (this, next) = (step % 2 * THREADS, (step + 1) % 2 * THREADS);
        sync_cube(); // This stage is whole, and nobody reads the other any more.
        let (from_a, from_b) = fetch(a, b, (step + 1) * DEPTH, m, n, k);
        multiply(&a_tiles, &b_tiles, this, &mut sums);
        // Only now does the thread wait for its loads.
        a_tiles[next + UNIT_POS_X as usize] = from_a;
        b_tiles[next + UNIT_POS_X as usize] = from_b;
    }
    store(&sums, c, m, n);
}
// ANCHOR_END: kernel

pub fn launch(problem: &Problem) {
    launch_tiles(problem, TILE, pipelined::launch_unchecked);
}
