//! The thread level: a tile of accumulators in registers, updated by multiply-adds.

use cubecl::prelude::*;
use kerf_layout::{Fragment, MatrixCoord, PitchLinearCoord};

/// Threads load and accumulate in groups of this many neighbouring elements.
pub const GROUP: usize = 4;
pub type Group = Const<GROUP>;

#[derive(CubeType)]
pub struct ThreadTile<A: Numeric> {
    sums: Fragment<A, Group>,
    #[cube(comptime)]
    extent: MatrixCoord,
}

#[cube]
impl<A: Numeric> ThreadTile<A> {
    pub fn new(#[comptime] extent: MatrixCoord) -> ThreadTile<A> {
        let mut sums = Fragment::<A, Group>::new(comptime![PitchLinearCoord::new(
            extent.column() / GROUP,
            extent.row()
        )]);
        sums.clear();
        ThreadTile::<A> { sums, extent }
    }

    /// Adds the outer product of a column of A and a row of B.
    pub fn accumulate(&mut self, a: &Fragment<A, Group>, b: &Fragment<A, Group>) {
        let mut sums = self.sums.writer();
        #[unroll]
        for row in 0..comptime![self.extent.row()] {
            let factor = Vector::<A, Group>::new(a.reader().get(row / GROUP).extract(row % GROUP));
            #[unroll]
            for group in 0..comptime![self.extent.column() / GROUP] {
                sums.set_at(group, row, factor * b.reader().get(group) + sums.at(group, row));
            }
        }
    }

    /// One group of sums, chosen at run time so that the epilogue is compiled once for each column group.
    pub fn group(&self, row: usize, #[comptime] group: usize) -> Vector<A, Group> {
        let sums = self.sums.reader();
        let mut chosen = sums.at(group, 0usize);
        #[unroll]
        for candidate in 1..comptime![self.extent.row()] {
            chosen = select(row == candidate, sums.at(group, candidate), chosen);
        }
        chosen
    }
}
