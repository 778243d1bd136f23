//! What each main loop asks of an operand.

use cubecl::prelude::*;
use kerf_core::{
    pipeline::{multistage::TileCopy, tma::Stage},
    thread::Access,
};
use kerf_layout::{Coord, Fragment, MatrixCoord};

/// For the SIMT loop: the tiles of one work item, in order along K.
#[cube]
pub trait RegisterSource<T: Numeric>: CubeType {
    /// Reads this thread's share of the next tile. What lies outside the operand is zero.
    fn fetch(&mut self, fragment: &mut Fragment<T, Access>);
}

/// For the tensor-op loop.
#[cube]
pub trait AsyncSource: CubeType {
    /// How much of K needs no mask, in a tile whose rows end at `end`.
    fn interior(&self, end: usize) -> usize;

    /// Starts to copy the tile at `origin` of matrix `batch` to `address`. Unless `is_live`, it copies zeros.
    fn copy(
        &self,
        batch: Coord<3>,
        origin: MatrixCoord,
        is_live: bool,
        address: usize,
        #[comptime] copy: TileCopy,
    );
}

/// For the Hopper loop.
#[cube]
pub trait TmaSource: CubeType {
    /// Starts to load the tile at `origin` of matrix `batch` into its place in `stage`.
    fn load(&self, batch: Coord<3>, origin: MatrixCoord, stage: &Stage);
}
