//! The 32 threads of a warp read shared memory together, so they are placed together.

use super::thread::Placement;
use cubecl::prelude::*;

// ANCHOR: placement
/// The eight warps stand in a grid of 4 x 2, and each owns 32 x 64 elements.
/// Its lanes stand in a grid of 4 x 8.
pub struct Interleaved;

#[cube]
impl Placement for Interleaved {
    /// Every fourth row.
    fn row(thread: usize, i: usize) -> usize {
        let (warp, lane) = (thread / 32, thread % 32);
        warp / 2 * 32 + i * 4 + lane / 8
    }

    /// Two runs of four columns, 32 apart.
    fn column(thread: usize, j: usize) -> usize {
        let (warp, lane) = (thread / 32, thread % 32);
        warp % 2 * 64 + j / 4 * 32 + lane % 8 * 4 + j % 4
    }
}
// ANCHOR_END: placement
