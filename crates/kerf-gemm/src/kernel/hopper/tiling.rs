//! One choice of tile for the Hopper kernel, with all that follows from it.

use super::memory::BlockMemory;
use crate::store::staged::routes::Routes;
use kerf_core::{Side, arch::Math, pipeline::boxes::Boxes, warpgroup};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// The operand that the two blocks of a cluster load once for both, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Multicast(pub Option<Side>);

impl Multicast {
    /// How the blocks of a worker stand.
    pub fn cluster(self) -> MatrixCoord {
        match self.0 {
            None => MatrixCoord::new(1, 1),
            Some(Side::A) => MatrixCoord::new(1, 2),
            Some(Side::B) => MatrixCoord::new(2, 1),
        }
    }
}

/// Of all this, only `math` and `routes` are compiled into the kernel.
#[derive(Clone, Debug)]
pub struct HopperTiling {
    pub math: Math,
    /// A block's tile: 64 rows for ping-pong or 128 to cooperate, and whole subtiles of columns.
    pub block: MatrixCoord,
    /// The rows of A and of B in a stage: the tile's, rounded up to whole panels.
    pub staged: MatrixCoord,
    pub multicast: Multicast,
    pub boxes: [Boxes; 2],
    pub stages: usize,
    pub routes: Arc<Routes>,
    /// The slots of epilogue inputs for each warp.
    pub lookahead: usize,
    pub memory: BlockMemory,
}

impl HopperTiling {
    pub fn cluster(&self) -> MatrixCoord {
        self.multicast.cluster()
    }

    /// The consumers that work on one tile.
    pub fn consumers(&self) -> usize {
        self.block.row() / warpgroup::ROWS
    }
}
