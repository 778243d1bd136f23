//! The [scales of FP8 blocks](crate::Gemm::with_block_scales). A block is one step of a main loop deep.

use crate::{gemm::SCALED_BLOCK, problem::Problem};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    Side,
    arch::ptx,
    global::{Global, Matrices, MatrixBatch, Slabs},
    warp::{
        LANES,
        accumulator::{ATOM, Pair, QUAD},
    },
};
use kerf_layout::{Coord, MatrixCoord, RowMajor};

#[derive(CubeType, CubeLaunch)]
pub struct BlockScales {
    a: Global,
    b: Global,
    /// The product's last element. Past it nothing is stored, so its scales will do.
    last: MatrixCoord,
}

impl BlockScales {
    /// Those of `problem`, if it has any, in the buffers `scales`.
    pub fn bind(problem: &Problem, scales: &[&Handle]) -> impl Iterator<Item = BlockScalesLaunch> {
        problem.gemm.block_scales.iter().map(move |both| {
            let one = MatrixCoord::new(1, 1);
            let [a, b] = Side::BOTH.map(|side| {
                let matrices = &Matrices::new(&both[side], 0);
                MatrixBatch { matrices, extent: one, slabs: Slabs(&[]) }.bind(
                    scales[side.axis()],
                    0,
                    1,
                    false,
                )
            });
            BlockScalesLaunch { a, b, last: problem.extent() - one }
        })
    }
}

#[cube]
impl BlockScales {
    /// Those of this lane's two rows, in the atoms that start at `row`.
    pub fn of_rows(&self, row: usize, step: usize) -> Vector<f32, Pair> {
        let mut scales = Vector::<f32, Pair>::empty();
        #[unroll]
        for half in 0..2usize {
            let own = row + ptx::fresh_thread_index() % LANES / QUAD + comptime![half * ATOM.row() / 2];
            scales.insert(half, read(&self.a, MatrixCoord::new(min(own, self.last.row()), step)));
        }
        scales
    }

    pub fn of_column(&self, column: usize, step: usize) -> f32 {
        read(&self.b, MatrixCoord::new(step, min(column, self.last.column()) / SCALED_BLOCK))
    }
}

#[cube]
fn read(scales: &Global, at: MatrixCoord) -> f32 {
    let matrix = scales.matrix::<f32, Const<1>, RowMajor>(Coord::<3>::new(0, 0, 0));
    matrix.vector(matrix.offset(at)).extract(0usize)
}
