//! A warp's tile as a 4 x 8 grid of thread tiles.

use super::LANES;
use crate::thread::{ACCESS, Access, ThreadTile};
use cubecl::prelude::*;
use kerf_layout::{AlignedArray, ColumnMajor, Fragment, MatrixCoord, PitchLinearCoord, TensorRef};

/// How a warp's lanes stand.
pub const LANE_GRID: MatrixCoord = MatrixCoord::new(4, 8);

/// One thread's part in its warp's tile.
///
/// Its accesses of rows and columns are interleaved with those of the other lanes, so that the warp reads
/// shared memory in unbroken runs.
#[derive(CubeType)]
pub struct SimtAccumulator<Acc: Numeric> {
    tile: ThreadTile<Acc>,
    /// The thread's first element, within the block's tile.
    origin: MatrixCoord,
    #[cube(comptime)]
    thread: MatrixCoord,
}

#[cube]
impl<Acc: Numeric> SimtAccumulator<Acc> {
    pub fn new(#[comptime] block: MatrixCoord, #[comptime] thread: MatrixCoord) -> SimtAccumulator<Acc> {
        let extent = comptime![thread * LANE_GRID];
        let across = block.column() / extent.column();
        let warp = UNIT_POS_X as usize / LANES;
        let lane = UNIT_POS_X as usize % LANES;
        // A zigzag: lanes next to each other share an address, which halves the cost of a 16-byte read.
        let position = MatrixCoord::new(lane / 16 * 2 + lane % 2, lane / 2 % 8);
        let origin = MatrixCoord::new(warp / across, warp % across) * comptime![extent]
            + position * MatrixCoord::new(ACCESS, ACCESS);
        SimtAccumulator::<Acc> { tile: ThreadTile::<Acc>::new(thread), origin, thread }
    }

    /// Adds the product of `depth` columns of the staged operands, from column `start` on.
    pub fn accumulate(
        &mut self,
        a: &TensorRef<Acc, Const<1>, ColumnMajor>,
        b: &TensorRef<Acc, Const<1>, ColumnMajor>,
        start: usize,
        #[comptime] depth: usize,
    ) {
        #[unroll]
        for k in 0..depth {
            let column = read_accesses::<Acc>(
                a,
                MatrixCoord::new(self.origin.row(), start + k),
                comptime![self.thread.row()],
                LANE_GRID.row(),
            );
            let row = read_accesses::<Acc>(
                b,
                MatrixCoord::new(self.origin.column(), start + k),
                comptime![self.thread.column()],
                LANE_GRID.column(),
            );
            self.tile.accumulate(&column, &row);
        }
    }

    /// One of this thread's accesses, and where it lies in the block's tile.
    pub fn access(&self, row: usize, #[comptime] access: usize) -> (MatrixCoord, AlignedArray<Acc, Access>) {
        let down = row / ACCESS * (ACCESS * LANE_GRID.row()) + row % ACCESS;
        (
            self.origin + MatrixCoord::new(down, access * ACCESS * LANE_GRID.column()),
            self.tile.access(row, access),
        )
    }
}

#[cube]
fn read_accesses<Acc: Numeric>(
    staged: &TensorRef<Acc, Const<1>, ColumnMajor>,
    first: MatrixCoord,
    #[comptime] elements: usize,
    #[comptime] lanes: usize,
) -> Fragment<Acc, Access> {
    let mut fragment = Fragment::<Acc, Access>::new(comptime![PitchLinearCoord::new(elements / ACCESS, 1)]);
    let mut registers = fragment.writer();
    let offset = staged.offset(first);
    #[unroll]
    for access in 0..elements / ACCESS {
        registers.push(staged.read::<Access>(offset + access * ACCESS * lanes, ACCESS));
    }
    fragment
}
