//! An online softmax on a warp's accumulator, which both kernels share.

use cubecl::prelude::*;
use kerf_core::{
    global::Global,
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator, Pair, Reduction, by_row, pair_of},
        subtile::pair_position,
    },
};
use kerf_layout::{Coord, MatrixCoord, RowMajor};

/// The queries, the size of a head, and the keys in a stage.
pub const SIZE: usize = 64;

/// The largest score so far, and the sum of the weights, of this lane's two rows.
#[derive(CubeType)]
pub struct Softmax {
    largest: Vector<f32, Pair>,
    sum: Vector<f32, Pair>,
}

#[cube]
impl Softmax {
    pub fn new() -> Softmax {
        Softmax { largest: Vector::<f32, Pair>::new(f32::min_value()), sum: Vector::<f32, Pair>::new(0.0f32) }
    }

    /// Turns `scores` into weights, and rescales the `output` of earlier ones to match.
    pub fn update(&mut self, scores: &mut Accumulator<f32>, output: &mut Accumulator<f32>) {
        let largest = max(self.largest, scores.reduce_rows(0usize, Reduction::Max));
        let mut atoms = scores.atoms.writer();
        #[unroll]
        for _ in 0..SIZE / ATOM.column() {
            let weights = (atoms.current() - by_row::<f32>(largest)).exp();
            atoms.push(weights);
        }
        let scale = (self.largest - largest).exp();
        output.scale_rows(0usize, scale);
        self.sum = self.sum * scale + scores.reduce_rows(0usize, Reduction::Sum);
        self.largest = largest;
    }

    /// Normalises this warp's rows of the output, and stores them.
    pub fn store(&self, output: &mut Accumulator<f32>, to: &Global) {
        output.scale_rows(0usize, Vector::<f32, Pair>::new(1.0f32) / self.sum);
        let mut matrix = to.matrix::<f32, Pair, RowMajor>(Coord::<3>::new(0, 0, 0));
        let origin = MatrixCoord::new(UNIT_POS_X as usize / LANES * ATOM.row(), 0);
        #[unroll]
        for pair in 0..2 * SIZE / ATOM.column() {
            let offset = matrix.offset(origin + pair_position(pair));
            matrix.write::<Pair>(
                offset,
                2usize,
                pair_of::<f32>(output.atoms.reader().get(pair / 2), pair % 2),
            );
        }
    }
}
