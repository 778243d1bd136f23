//! What every kernel of the tutorial is given.

use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, Layout, MatrixAxes, MatrixCoord, RowMajor, TensorRef};

/// These kernels move one element at a time.
pub type One = Const<1>;
pub type Matrix<L> = TensorRef<f32, One, L>;

#[derive(CubeType, CubeLaunch)]
pub struct Operands {
    pub a: Box<[Vector<f32, One>]>,
    pub b: Box<[Vector<f32, One>]>,
    pub c: Box<[Vector<f32, One>]>,
    /// M and N.
    pub extent: MatrixCoord,
    pub k: usize,
}

// ANCHOR: views
#[cube]
impl Operands {
    /// A, as M x K.
    pub fn a(&self) -> Matrix<RowMajor> {
        Matrix::<RowMajor>::new(&self.a, 0usize, RowMajor::new(self.k))
    }

    /// B, seen as N x K, so that the same code serves both operands.
    pub fn b(&self) -> Matrix<ColumnMajor> {
        Matrix::<ColumnMajor>::new(&self.b, 0usize, ColumnMajor::new(self.extent.column()))
    }

    /// Writes an element of C, unless it lies outside.
    pub fn store(&mut self, at: MatrixCoord, sum: f32) {
        if at.within(self.extent) {
            self.c[at.row() * self.extent.column() + at.column()] = Vector::new(sum);
        }
    }
}
// ANCHOR_END: views

#[cube]
pub fn element<L: Layout<Axes = MatrixAxes>>(matrix: &Matrix<L>, row: usize, k: usize) -> f32 {
    matrix.vector(matrix.offset(MatrixCoord::new(row, k))).extract(0usize)
}

pub const THREADS: usize = 256;
/// A block's threads stand in a square of this side.
pub const SIDE: usize = 16;

/// Where this block's square tile starts in C.
#[cube]
pub fn tile_origin(#[comptime] side: usize) -> MatrixCoord {
    MatrixCoord::new(CUBE_POS_Y as usize * side, CUBE_POS_X as usize * side)
}

/// Where `thread` stands in the square.
#[cube]
pub fn place_of(thread: usize) -> MatrixCoord {
    MatrixCoord::new(thread / SIDE, thread % SIDE)
}
