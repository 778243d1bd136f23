//! One choice of tile for the Hopper kernel, with all that follows from it.

use super::memory::BlockMemory;
use crate::store::staged::routes::Routes;
use kerf_core::{Major, Side, arch::Math, pipeline::boxes::Boxes, warpgroup};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// What the two blocks of a cluster do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    None,
    /// The blocks load this operand once for both.
    Multicast(Side),
    /// The blocks take one tile and half of its steps each, and add their sums up.
    AlongK,
}

impl Pairing {
    /// How the blocks of a worker stand in its tile.
    pub fn cluster(self) -> MatrixCoord {
        match self {
            Self::None | Self::AlongK => MatrixCoord::new(1, 1),
            Self::Multicast(Side::A) => MatrixCoord::new(1, 2),
            Self::Multicast(Side::B) => MatrixCoord::new(2, 1),
        }
    }

    pub fn blocks_along_k(self) -> usize {
        if self == Self::AlongK { 2 } else { 1 }
    }

    /// The blocks in a worker.
    pub fn blocks(self) -> usize {
        self.cluster().count() * self.blocks_along_k()
    }
}

/// Of all this, only `math`, `majors`, `holds_a` and `routes` are compiled into the kernel.
#[derive(Clone, Debug)]
pub struct HopperTiling {
    pub math: Math,
    pub majors: [Major; 2],
    /// Whether A passes through the consumers' registers.
    pub holds_a: bool,
    /// A block's tile: 64 rows for ping-pong or 128 to cooperate, and whole subtiles of columns.
    pub block: MatrixCoord,
    /// The rows of A and of B in a stage: the tile's, rounded up to whole panels.
    pub staged: MatrixCoord,
    pub pairing: Pairing,
    /// How far the last row and column of whole tiles move back, over their neighbours. Both then store the same bits.
    pub overlap: MatrixCoord,
    pub boxes: [Boxes; 2],
    pub stages: usize,
    pub routes: Arc<Routes>,
    /// The slots of epilogue inputs for each warp.
    pub lookahead: usize,
    pub memory: BlockMemory,
}

impl HopperTiling {
    pub fn cluster(&self) -> MatrixCoord {
        self.pairing.cluster()
    }

    /// The consumers that work on one tile.
    pub fn consumers(&self) -> usize {
        self.block.row() / warpgroup::ROWS
    }
}
