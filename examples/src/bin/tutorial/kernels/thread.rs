//! A thread keeps 8 x 8 sums in registers, and uses each value that it reads eight times.

use super::threadblock::{THREADS, element, launch_tiles};
use crate::problem::Problem;
use cubecl::prelude::*;

// ANCHOR: placement
/// The side of a block's tile of C, the side of a thread's, and the length of a step along K.
pub const TILE: usize = 128;
pub const OWN: usize = 8;
pub const DEPTH: usize = 8;

/// Which 8 rows and which 8 columns of the block's tile a thread owns.
#[cube]
pub trait Placement: Send + Sync + 'static {
    fn row(thread: usize, i: usize) -> usize;
    fn column(thread: usize, j: usize) -> usize;
}

/// The threads stand in a grid of 16 x 16, and each owns a solid square.
pub struct Solid;

#[cube]
impl Placement for Solid {
    fn row(thread: usize, i: usize) -> usize {
        thread / 16 * OWN + i
    }

    fn column(thread: usize, j: usize) -> usize {
        thread % 16 * OWN + j
    }
}
// ANCHOR_END: placement

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn thread_tiles<P: Placement>(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let mut a_tile = Shared::<[f32]>::new_slice(TILE * DEPTH);
    let mut b_tile = Shared::<[f32]>::new_slice(DEPTH * TILE);
    let thread = UNIT_POS_X as usize;
    let (top, left) = (CUBE_POS_Y as usize * TILE, CUBE_POS_X as usize * TILE);

    let mut sums = Array::<f32>::new(OWN * OWN);
    #[unroll]
    for index in 0..OWN * OWN {
        sums[index] = 0.0f32;
    }
    for start in range_stepped(0usize, k, DEPTH) {
        // A tile has 1,024 elements, so each thread loads four of each.
        #[unroll]
        for turn in 0..4usize {
            let index = turn * THREADS + thread;
            a_tile[index] = element(a, top + index / DEPTH, start + index % DEPTH, m, k);
            b_tile[index] = element(b, start + index / TILE, left + index % TILE, k, n);
        }
        sync_cube();
        #[unroll]
        for depth in 0..DEPTH {
            let (mut from_a, mut from_b) = (Array::<f32>::new(OWN), Array::<f32>::new(OWN));
            #[unroll]
            for i in 0..OWN {
                from_a[i] = a_tile[P::row(thread, i) * DEPTH + depth];
                from_b[i] = b_tile[depth * TILE + P::column(thread, i)];
            }
            #[unroll]
            for index in 0..OWN * OWN {
                sums[index] += from_a[index / OWN] * from_b[index % OWN];
            }
        }
        sync_cube();
    }
    #[unroll]
    for index in 0..OWN * OWN {
        let (row, column) = (top + P::row(thread, index / OWN), left + P::column(thread, index % OWN));
        if row < m && column < n {
            c[row * n + column] = sums[index];
        }
    }
}

pub fn launch<P: Placement>(problem: &Problem) {
    launch_tiles(problem, TILE, thread_tiles::launch_unchecked::<P>);
}
// ANCHOR_END: kernel
