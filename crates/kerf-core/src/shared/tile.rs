//! How an operand's tile lies in a stage.

use crate::{
    Major,
    arch::{LINE_BYTES, Math},
};
use cubecl::prelude::*;
use kerf_layout::{MatrixCoord, Swizzle};

/// `rows` rows of an operand, one stage deep, in swizzled lines of 128 bytes.
///
/// K-major, each row is a line. MN-major, the rows are cut into square *panels*, whose lines run along M or N.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StagedTile {
    pub rows: usize,
    pub major: Major,
    pub math: Math,
}

impl StagedTile {
    pub fn extent(&self) -> MatrixCoord {
        MatrixCoord::new(self.rows, self.math.stage_depth())
    }

    pub fn bytes(&self) -> usize {
        self.rows * LINE_BYTES
    }
}

/// Where `byte` of the operand's `line` lies, in bytes from the start of the tile.
#[cube]
pub fn staged_offset(#[comptime] tile: StagedTile, line: usize, byte: usize) -> usize {
    let swizzle = Swizzle::B128;
    if tile.major == Major::K {
        swizzle.offset(line, byte)
    } else {
        let panel_bytes = tile.math.stage_depth() * LINE_BYTES;
        byte / LINE_BYTES * panel_bytes + swizzle.offset(line, byte % LINE_BYTES)
    }
}
