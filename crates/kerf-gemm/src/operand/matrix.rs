//! An operand that lies in memory as strided matrices. If it has `patches`, they are the operand.

use super::{patches::Patches, quantized::Scales, source::*};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    global::Global,
    pipeline::{
        multistage::{TileCopy, copy_tile},
        tile_load::TileLoad,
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
    /// None or one.
    pub patches: Sequence<Patches>,
    /// None or one. With it, `global` has words, and the extent counts their values.
    pub scales: Sequence<Scales>,
}

/// An operand's matrices, read by TMA.
#[derive(CubeType, CubeLaunch)]
pub struct MappedMatrix {
    pub tile: TileLoad,
    pub patches: Sequence<Patches>,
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
    fn interior(&self, end: usize) -> usize {
        select(end <= self.extent.row(), self.extent.column(), 0usize)
    }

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
        if comptime![self.patches.len() == 1] {
            self.patches[0usize].copy(&self.global, batch, origin, is_live, address, copy);
        } else if copy.tile.major == Major::K {
            let matrix = self.global.matrix::<T, Const<1>, RowMajor>(batch);
            copy_tile::<T, RowMajor>(matrix, extent, origin, address, copy);
        } else {
            let matrix = self.global.matrix::<T, Const<1>, ColumnMajor>(batch);
            copy_tile::<T, ColumnMajor>(matrix, extent, origin, address, copy);
        }
    }
}

#[cube]
impl TmaSource for MappedMatrix {
    fn load(&self, batch: Coord<3>, origin: MatrixCoord, stage: &Stage) {
        if comptime![self.patches.len() == 1] {
            self.patches[0usize].load(&self.tile, origin, stage);
        } else {
            self.tile.issue(batch, origin, stage);
        }
    }
}
