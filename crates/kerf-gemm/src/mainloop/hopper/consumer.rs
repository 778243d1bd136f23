//! What a consumer of the Hopper loop works with.

use crate::operand::block_scales::BlockScales;
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::Math,
    shared::{NamedBarriers, arrive_at},
    warp::subtile::SUBTILE,
    warpgroup::{Descriptor, WarpgroupAccumulator},
};
use kerf_layout::MatrixCoord;

/// A wider tile that promotes is multiplied a half at a time, so that `fresh` takes fewer registers.
pub const MAX_FRESH_SUBTILES: usize = 5;

/// What a consumer needs besides the pipeline.
#[derive(CubeType, CubeLaunch)]
pub struct Consumer {
    pub a: Descriptor,
    pub b: Descriptor,
    /// Where B starts in a stage. A comes first.
    pub b_offset: usize,
    /// The width of the tile, which is one of `widths`.
    pub subtiles: usize,
    /// Zero, which the compiler must not know. If it saw that a step overwrites `fresh`, it would serialise the `wgmma`s.
    pub zero: usize,
    pub scales: Sequence<BlockScales>,
    #[cube(comptime)]
    pub widths: Vec<usize>,
    #[cube(comptime)]
    pub math: Math,
    #[cube(comptime)]
    pub majors: [Major; 2],
    /// Whether A passes [through registers](super::from_registers).
    #[cube(comptime)]
    pub holds_a: bool,
}

/// `wgmma` writes `fresh`. A math that promotes adds that to `total` after each step. In any other, the two are one.
#[derive(CubeType)]
pub struct Accumulators {
    pub fresh: WarpgroupAccumulator,
    pub total: WarpgroupAccumulator,
}

#[cube]
impl Accumulators {
    pub fn declare(consumer: &Consumer) -> Accumulators {
        let (math, columns) =
            comptime![(consumer.math, consumer.widths[consumer.widths.len() - 1] * SUBTILE.column())];
        let in_halves = comptime![math.promotes() && columns > MAX_FRESH_SUBTILES * SUBTILE.column()];
        let fresh =
            WarpgroupAccumulator::declare("fresh", comptime![if in_halves { columns / 2 } else { columns }]);
        if math.promotes() {
            Accumulators { fresh, total: WarpgroupAccumulator::declare("total", columns) }
        } else {
            Accumulators { fresh, total: fresh }
        }
    }

    /// Call this before the first turn. If `wgmma`'s registers start undefined, CUDA 12's `ptxas` waits for each
    /// instruction before it issues the next.
    pub fn define(&self) {
        self.fresh.clear();
    }
}

/// One consumer's part in a work item.
#[derive(CubeType)]
pub struct Turn {
    /// Its 64 rows of the stage's A start here.
    pub first_row: usize,
    /// Where this warp's rows start in the product, and along K.
    pub origin: MatrixCoord,
    pub first_step: usize,
    pub steps: usize,
    /// Whether consumer `next` waits at `barriers`, to start as soon as this one has issued its last `wgmma`.
    pub hands_over: bool,
    pub next: usize,
    #[cube(comptime)]
    pub barriers: NamedBarriers,
}

#[cube]
impl Turn {
    /// Step number `step` of it, which has that many stages.
    pub fn step(&self, step: usize, stages: usize) -> Turn {
        Turn {
            first_row: self.first_row,
            origin: self.origin,
            first_step: self.first_step + step,
            steps: stages,
            hands_over: self.hands_over && step + 1 == self.steps,
            next: self.next,
            barriers: comptime![self.barriers],
        }
    }

    /// Comes after the last `wgmma`.
    pub fn hand_over(&self) {
        if self.hands_over {
            arrive_at(comptime![self.barriers], self.next);
        }
    }
}
