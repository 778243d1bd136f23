//! Every load and store moves four elements.

use super::{
    thread::{DEPTH, OWN, Placement, TILE},
    threadblock::{THREADS, launch_tiles},
    warp::Interleaved,
};
use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: fetch
pub type Four = Vector<f32, Const<4>>;

/// The four elements from `row` and `column` on, or zeros. `column` and `columns` are multiples of four.
#[cube]
fn four(matrix: &[Four], row: usize, column: usize, rows: usize, columns: usize) -> Four {
    let mut value = Four::new(0.0f32);
    if row < rows && column < columns {
        value = matrix[(row * columns + column) / 4];
    }
    value
}

/// This thread's vector of the tile of A, and of B, for the step from `start` on.
#[cube]
pub fn fetch(a: &[Four], b: &[Four], start: usize, m: usize, n: usize, k: usize) -> (Four, Four) {
    let (top, left) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);
    let index = UNIT_POS_X as usize * 4;
    (
        four(a, top + index / DEPTH, start + index % DEPTH, m, k),
        four(b, start + index / TILE, left + index % TILE, k, n),
    )
}
// ANCHOR_END: fetch

// ANCHOR: sums
/// A thread's 64 sums, as two vectors for each of its rows.
#[cube]
pub fn zeros() -> Array<Four> {
    let mut sums = Array::<Four>::new(2 * OWN);
    #[unroll]
    for index in 0..2 * OWN {
        sums[index] = Four::new(0.0f32);
    }
    sums
}

/// Adds the product of the two tiles that start at `first` in shared memory.
#[cube]
pub fn multiply(a_tiles: &[Four], b_tiles: &[Four], first: usize, sums: &mut Array<Four>) {
    let thread = UNIT_POS_X as usize;
    #[unroll]
    for half in 0..DEPTH / 4 {
        // One vector of A holds four depths of one row.
        let mut from_a = Array::<Four>::new(OWN);
        #[unroll]
        for i in 0..OWN {
            from_a[i] = a_tiles[first + Interleaved::row(thread, i) * (DEPTH / 4) + half];
        }
        #[unroll]
        for depth in 0..4usize {
            #[unroll]
            for run in 0..2usize {
                let column = Interleaved::column(thread, 4 * run);
                let from_b = b_tiles[first + ((4 * half + depth) * TILE + column) / 4];
                #[unroll]
                for i in 0..OWN {
                    sums[2 * i + run] += Four::new(from_a[i].extract(depth)) * from_b;
                }
            }
        }
    }
}

#[cube]
pub fn store(sums: &Array<Four>, c: &mut [Four], m: usize, n: usize) {
    #[unroll]
    for index in 0..2 * OWN {
        let row = CUBE_POS_Y as usize * TILE + Interleaved::row(UNIT_POS_X as usize, index / 2);
        let column = CUBE_POS_X as usize * TILE + Interleaved::column(UNIT_POS_X as usize, index % 2 * 4);
        if row < m && column < n {
            c[(row * n + column) / 4] = sums[index];
        }
    }
}
// ANCHOR_END: sums

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn vectorized(a: &[Four], b: &[Four], c: &mut [Four], m: usize, n: usize, k: usize) {
    let mut a_tile = Shared::<[Four]>::new_slice(THREADS);
    let mut b_tile = Shared::<[Four]>::new_slice(THREADS);
    let mut sums = zeros();
    for start in range_stepped(0usize, k, DEPTH) {
        let (from_a, from_b) = fetch(a, b, start, m, n, k);
        a_tile[UNIT_POS_X as usize] = from_a;
        b_tile[UNIT_POS_X as usize] = from_b;
        sync_cube();
        multiply(&a_tile, &b_tile, 0usize, &mut sums);
        sync_cube();
    }
    store(&sums, c, m, n);
}
// ANCHOR_END: kernel

pub fn launch(problem: &Problem) {
    launch_tiles(problem, TILE, vectorized::launch_unchecked);
}
