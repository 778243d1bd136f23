//! A warp's tile as a 4 x 8 grid of thread tiles.

use super::LANES;
use crate::thread::{GROUP, Group, ThreadTile};
use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, Fragment, MatrixCoord, PitchLinearCoord, TensorRef};

/// How a warp's lanes stand.
pub const LANE_GRID: MatrixCoord = MatrixCoord::new(4, 8);

/// One thread's part in its warp's tile.
///
/// Its groups of rows and columns are interleaved with those of the other lanes, so that the warp reads
/// shared memory in unbroken runs.
#[derive(CubeType)]
pub struct WarpTile<A: Numeric> {
    sums: ThreadTile<A>,
    /// The thread's first element, within the block's tile.
    origin: MatrixCoord,
    #[cube(comptime)]
    thread: MatrixCoord,
}

#[cube]
impl<A: Numeric> WarpTile<A> {
    pub fn new(#[comptime] block: MatrixCoord, #[comptime] thread: MatrixCoord) -> WarpTile<A> {
        let extent = comptime![thread * LANE_GRID];
        let across = block.column() / extent.column();
        let warp = UNIT_POS_X as usize / LANES;
        let lane = UNIT_POS_X as usize % LANES;
        // A zigzag: lanes next to each other share an address, which halves the cost of a 16-byte read.
        let position = MatrixCoord::new(lane / 16 * 2 + lane % 2, lane / 2 % 8);
        let origin = MatrixCoord::new(warp / across, warp % across) * comptime![extent]
            + position * MatrixCoord::new(GROUP, GROUP);
        WarpTile::<A> { sums: ThreadTile::<A>::new(thread), origin, thread }
    }

    /// Adds the product of `depth` columns of the staged factors, from column `start` on.
    pub fn accumulate(
        &mut self,
        a: &TensorRef<A, Const<1>, ColumnMajor>,
        b: &TensorRef<A, Const<1>, ColumnMajor>,
        start: usize,
        #[comptime] depth: usize,
    ) {
        #[unroll]
        for k in 0..depth {
            let column = read_groups::<A>(
                a,
                MatrixCoord::new(self.origin.row(), start + k),
                comptime![self.thread.row()],
                LANE_GRID.row(),
            );
            let row = read_groups::<A>(
                b,
                MatrixCoord::new(self.origin.column(), start + k),
                comptime![self.thread.column()],
                LANE_GRID.column(),
            );
            self.sums.accumulate(&column, &row);
        }
    }

    /// A group of this thread's sums, and where it lies in the block's tile.
    pub fn group(&self, row: usize, #[comptime] group: usize) -> (MatrixCoord, Vector<A, Group>) {
        let down = row / GROUP * (GROUP * LANE_GRID.row()) + row % GROUP;
        (
            self.origin + MatrixCoord::new(down, group * GROUP * LANE_GRID.column()),
            self.sums.group(row, group),
        )
    }
}

#[cube]
fn read_groups<A: Numeric>(
    staged: &TensorRef<A, Const<1>, ColumnMajor>,
    first: MatrixCoord,
    #[comptime] elements: usize,
    #[comptime] lanes: usize,
) -> Fragment<A, Group> {
    let mut fragment = Fragment::<A, Group>::new(comptime![PitchLinearCoord::new(elements / GROUP, 1)]);
    let mut registers = fragment.writer();
    let offset = staged.offset(first);
    #[unroll]
    for group in 0..elements / GROUP {
        registers.set(group, staged.read::<Group>(offset + group * GROUP * lanes, GROUP));
    }
    fragment
}
