//! An operand that lies in memory as strided matrices.

use super::source::*;
use cubecl::prelude::*;
use kerf_core::{
    Major,
    global::Global,
    pipeline::{
        multistage::{TileCopy, copy_tile},
        tile_load::{TileLoad, TileLoadExpand},
        tma::Stage,
    },
    thread::Access,
};
use kerf_layout::*;

/// Read by pointer, as `[m or n, k]`.
#[derive(CubeType, CubeLaunch)]
pub struct Matrix {
    pub global: Global,
    pub extent: MatrixCoord,
}

/// Its tiles along K. It is stored as vectors of `S` elements, and walked along the lines of `L`.
#[derive(CubeType)]
pub struct MatrixTiles<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>> {
    tiles: PredicatedTileIterator<T, S, L>,
}

#[cube]
impl Matrix {
    /// The tiles of matrix `batch` from `origin` on.
    pub fn tiles<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>>(
        &self,
        batch: Coord<3>,
        origin: MatrixCoord,
        #[comptime] map: ThreadMap,
    ) -> MatrixTiles<T, S, L> {
        let matrix = self.global.matrix::<T, S, L>(batch);
        let tiles =
            PredicatedTileIterator::<T, S, L>::new(matrix, self.extent, origin, UNIT_POS_X as usize, map);
        MatrixTiles::<T, S, L> { tiles }
    }
}

#[cube]
impl<T: Numeric, S: Size, L: Layout<Axes = MatrixAxes>> RegisterSource<T> for MatrixTiles<T, S, L> {
    fn fetch(&mut self, fragment: &mut Fragment<T, Access>) {
        self.tiles.load::<Access>(fragment);
        self.tiles.add_tile_offset(MatrixCoord::new(0, 1));
    }
}

#[cube]
impl AsyncSource for Matrix {
    fn copy(
        &self,
        batch: Coord<3>,
        origin: MatrixCoord,
        is_live: bool,
        address: usize,
        #[comptime] copy: TileCopy,
    ) {
        let define!(T) = comptime![self.global.buffer.dtype.element()];
        // A branch would keep the copies from mingling with the multiplications.
        let extent = MatrixCoord::new(self.extent.row(), select(is_live, self.extent.column(), 0usize));
        if copy.tile.major == Major::K {
            let matrix = self.global.matrix::<T, Const<1>, RowMajor>(batch);
            copy_tile::<T, RowMajor>(matrix, extent, origin, address, copy);
        } else {
            let matrix = self.global.matrix::<T, Const<1>, ColumnMajor>(batch);
            copy_tile::<T, ColumnMajor>(matrix, extent, origin, address, copy);
        }
    }
}

#[cube]
impl TmaSource for TileLoad {
    fn load(&self, batch: Coord<3>, origin: MatrixCoord, stage: &Stage) {
        self.issue(batch, origin, stage);
    }
}
