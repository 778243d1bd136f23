//! The SIMT main loop: a double buffer for each operand, and multiply-adds on thread tiles.

use crate::operand::source::{RegisterSource, RegisterSourceExpand};
use cubecl::prelude::*;
use kerf_core::{
    Side,
    pipeline::double_buffer::{self, DoubleBuffer},
    warp::{
        LANES,
        simt::{LANE_GRID, SimtAccumulator},
    },
};
use kerf_layout::{Layout, MatrixAxes, MatrixCoord};

/// The tiles of a block and of a thread, and the depth of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SimtTiling {
    pub block: MatrixCoord,
    pub depth: usize,
    pub thread: MatrixCoord,
}

impl SimtTiling {
    pub fn threads(&self) -> usize {
        (self.block / (self.thread * LANE_GRID)).count() * LANES
    }

    /// What a step takes of an operand.
    pub fn operand_tile(&self, side: Side) -> MatrixCoord {
        MatrixCoord::new(self.block[side], self.depth)
    }

    /// The elements in both stages of both operands.
    pub fn staged_elements(&self) -> usize {
        Side::BOTH.iter().map(|&side| double_buffer::elements(self.operand_tile(side))).sum()
    }
}

/// The product of `steps` tiles of `a` and `b`, which arrive along the lines of `LA` and `LB`.
#[cube]
pub fn multiply<
    T: Numeric,
    Acc: Numeric,
    LA: Layout<Axes = MatrixAxes>,
    LB: Layout<Axes = MatrixAxes>,
    A: RegisterSource<T>,
    B: RegisterSource<T>,
>(
    a: &mut A,
    b: &mut B,
    steps: usize,
    #[comptime] tiling: SimtTiling,
) -> SimtAccumulator<Acc> {
    let mut a_buffer = DoubleBuffer::<T, Acc, LA>::new(tiling.operand_tile(Side::A), tiling.threads());
    let mut b_buffer = DoubleBuffer::<T, Acc, LB>::new(tiling.operand_tile(Side::B), tiling.threads());
    let mut accumulator = SimtAccumulator::<Acc>::new(tiling.block, tiling.thread);

    a.fetch(&mut a_buffer.next);
    b.fetch(&mut b_buffer.next);
    for step in 0..steps {
        a_buffer.fill(step);
        b_buffer.fill(step);
        sync_cube();
        // The fetch after the last step is in bounds or masked like any other, and is never used.
        a.fetch(&mut a_buffer.next);
        b.fetch(&mut b_buffer.next);
        accumulator.accumulate(
            &a_buffer.stages(),
            &b_buffer.stages(),
            a_buffer.first_column(step),
            tiling.depth,
        );
    }
    // The next tile starts with stage 0, which may still be in use.
    sync_cube();
    accumulator
}
