//! The bias's gradient. A block adds each tile of `dS` to it, and launches take turns, so the sums have a fixed order.

use super::{
    arguments::{Arguments, Tile},
    element::{column_step, corner, read, row_step, write},
};
use cubecl::prelude::*;
use kerf_core::{
    global::Global,
    launch::Kernel,
    warp::accumulator::{Accumulator, Pair, pair_of},
};
use kerf_layout::{Coord, MatrixCoord};

pub const THREADS: usize = 256;
/// The elements that a thread clears at once.
pub const CLEARED: usize = 4;

#[cube]
pub fn add_to_gradient(arguments: &Arguments, tile: Tile, gradients: &Accumulator<f32>) {
    let code = comptime![arguments.code];
    let (round, sizes) = (&arguments.round[0usize], &arguments.sizes);
    let matrix = Coord::<3>::new(0, tile.batch - round.batch, tile.head - round.head);
    let first = tile.origin + corner(code);
    #[unroll]
    for line in 0..2 * code.down {
        let row = first.row() + comptime![row_step(line / 2, line % 2)];
        if row < sizes.queries {
            // All of a row's loads come before its stores, so that they are in flight together.
            let mut sums = Sequence::<Vector<f32, Pair>>::new();
            #[unroll]
            for across in 0..comptime![code.across()] {
                let at =
                    MatrixCoord::new(row - round.query, first.column() + comptime![column_step(across, 0)]);
                sums.push(read::<Pair>(&round.gradient, matrix, at, sizes.keys));
            }
            #[unroll]
            for across in 0..comptime![code.across()] {
                let at =
                    MatrixCoord::new(row - round.query, first.column() + comptime![column_step(across, 0)]);
                let term = pair_of::<f32>(gradients.atoms.reader().at(across, line / 2), line % 2);
                write::<Pair>(&round.gradient, matrix, at, sizes.keys, sums[across] + term);
            }
        }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Clearing {
    pub gradient: Global,
    pub heads: usize,
    pub keys: usize,
    /// The rows of one matrix and the accesses of one row, and then the accesses of all matrices.
    pub accesses: MatrixCoord,
    pub count: usize,
}

/// The passes skip closed tiles, whose gradient is zero.
#[cube]
fn clear(clearing: &Clearing) {
    let (first, accesses) = (CUBE_POS_X as usize * THREADS + UNIT_POS_X as usize, clearing.accesses);
    for index in range_stepped(first, clearing.count, CUBE_COUNT_X as usize * THREADS) {
        let matrix = index / accesses.count();
        let at = MatrixCoord::new(
            index % accesses.count() / accesses.column(),
            index % accesses.column() * CLEARED,
        );
        let batch = Coord::<3>::new(0, matrix / clearing.heads, matrix % clearing.heads);
        write::<Const<CLEARED>>(
            &clearing.gradient,
            batch,
            at,
            clearing.keys,
            Vector::<f32, Const<CLEARED>>::new(0.0f32),
        );
    }
}

pub fn clearing_kernel() -> Kernel<Clearing, ()> {
    Kernel::new("kerf_attention_clear", THREADS, |scope, clearing, ()| clear::expand(scope, clearing), ())
}
