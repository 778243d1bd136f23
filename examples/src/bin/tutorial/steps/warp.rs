//! The 32 threads of a warp read shared memory together, so they are placed together.

use super::thread::Placement;
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

// ANCHOR: placement
/// A warp owns 32 x 64 elements. Its lanes stand in a grid of 4 x 8, and own four squares of 4 x 4 each.
pub struct Interleaved;

#[cube]
impl Placement for Interleaved {
    fn position(thread: usize, index: MatrixCoord) -> MatrixCoord {
        let warp = MatrixCoord::new(thread / 64, thread / 32 % 2);
        let lane = MatrixCoord::new(thread / 8 % 4, thread % 8);
        let square = MatrixCoord::new(index.row() / 4, index.column() / 4);
        warp * MatrixCoord::new(32, 64)
            + square * MatrixCoord::new(16, 32)
            + lane * MatrixCoord::new(4, 4)
            + MatrixCoord::new(index.row() % 4, index.column() % 4)
    }
}
// ANCHOR_END: placement
