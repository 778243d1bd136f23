//! A thread keeps 8 x 8 sums in registers, and uses each value that it reads eight times.

use super::{
    operands::{One, Operands, SIDE, element, place_of, tile_origin},
    threadblock::{Accumulator, AccumulatorExpand, Stage},
};
use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, Fragment, MatrixCoord, PitchLinearCoord};
use std::marker::PhantomData;

/// The side of a thread's tile, and of the block's.
pub const THREAD: usize = 8;
const BLOCK: usize = THREAD * SIDE;
const DEPTH: usize = 8;
pub const TILE: MatrixCoord = MatrixCoord::new(BLOCK, DEPTH);

// ANCHOR: placement
/// Which elements of the block's tile a thread owns.
#[cube]
pub trait Placement: Send + Sync + 'static {
    /// Where element `index` of the tile of `thread` lies.
    fn position(thread: usize, index: MatrixCoord) -> MatrixCoord;
}

/// Each thread owns a solid square.
pub struct Solid;

#[cube]
impl Placement for Solid {
    fn position(thread: usize, index: MatrixCoord) -> MatrixCoord {
        place_of(thread) * MatrixCoord::new(THREAD, THREAD) + index
    }
}
// ANCHOR_END: placement

#[derive(CubeType)]
pub struct ThreadTile<P: Placement> {
    sums: Fragment<f32, One>,
    #[cube(comptime)]
    placement: PhantomData<P>,
}

#[cube]
impl<P: Placement> Accumulator for ThreadTile<P> {
    fn new() -> Self {
        let mut sums = Fragment::<f32, One>::new(comptime![PitchLinearCoord::new(THREAD, THREAD)]);
        sums.clear();
        ThreadTile::<P> { sums, placement: comptime![PhantomData::<P>] }
    }

    // ANCHOR: accumulate
    fn accumulate(&mut self, a: &Stage, b: &Stage) {
        let mut sums = self.sums.writer();
        #[unroll]
        for k in 0..DEPTH {
            let mut from_a = Sequence::<f32>::new();
            let mut from_b = Sequence::<f32>::new();
            #[unroll]
            for index in 0..THREAD {
                let at = P::position(UNIT_POS_X as usize, MatrixCoord::new(index, index));
                from_a.push(element::<ColumnMajor>(a, at.row(), k));
                from_b.push(element::<ColumnMajor>(b, at.column(), k));
            }
            #[unroll]
            for row in 0..THREAD {
                #[unroll]
                for column in 0..THREAD {
                    let product = Vector::new(from_a[row] * from_b[column]);
                    sums.set_at(column, row, sums.at(column, row) + product);
                }
            }
        }
    }
    // ANCHOR_END: accumulate

    fn store(&self, operands: &mut Operands) {
        #[unroll]
        for index in 0..THREAD * THREAD {
            let at = P::position(UNIT_POS_X as usize, MatrixCoord::new(index / THREAD, index % THREAD));
            operands.store(tile_origin(BLOCK) + at, self.sums.reader().get(index).extract(0usize));
        }
    }
}
