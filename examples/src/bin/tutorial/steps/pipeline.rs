//! The next tile is on its way while the block multiplies this one.

use super::{
    operands::Operands,
    threadblock::{Sums, SumsExpand, loaders},
};
use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, MatrixCoord};

// ANCHOR: kernel
#[cube(launch_unchecked)]
pub fn pipelined<S: Sums>(operands: &mut Operands, #[comptime] tile: MatrixCoord) {
    let (mut a, mut b) = loaders(&*operands, tile, 2usize);
    let mut sums = S::new();
    let mut stage = 0usize;
    a.fetch();
    b.fetch();
    for _ in range_stepped(0usize, operands.k, tile.column()) {
        a.stash(stage);
        b.stash(stage);
        sync_cube();
        a.fetch(); // Nothing waits for these two until the next `stash`.
        b.fetch();
        sums.accumulate(&a.stage::<ColumnMajor>(stage), &b.stage::<ColumnMajor>(stage));
        stage ^= 1;
    }
    sums.store(operands);
}
// ANCHOR_END: kernel
