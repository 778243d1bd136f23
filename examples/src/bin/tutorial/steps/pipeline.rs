//! The next tile is on its way while the block multiplies this one.

use super::{
    operands::Operands,
    threadblock::{Accumulator, AccumulatorExpand, loaders},
};
use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, MatrixCoord};

// ANCHOR: kernel
#[cube(launch_unchecked)]
pub fn pipelined<S: Accumulator>(operands: &mut Operands, #[comptime] tile: MatrixCoord) {
    let (mut a, mut b) = loaders(&*operands, tile, 2usize);
    let mut accumulator = S::new();
    let mut stage = 0usize;
    a.fetch();
    b.fetch();
    for _ in range_stepped(0usize, operands.k, tile.column()) {
        a.stash(stage);
        b.stash(stage);
        sync_cube();
        a.fetch(); // Nothing waits for these two until the next `stash`.
        b.fetch();
        accumulator.accumulate(&a.stage::<ColumnMajor>(stage), &b.stage::<ColumnMajor>(stage));
        stage ^= 1;
    }
    accumulator.store(operands);
}
// ANCHOR_END: kernel
