//! From registers straight to global memory, four neighbouring columns at a time.

use super::evaluate::Evaluator;
use crate::{
    launch::{Buffer, Global},
    schedule::{Place, Work},
    thread::Group,
};
use cubecl::prelude::*;
use kerf_layout::{Coord, MatrixCoord, RowMajor, TensorRef};

/// An epilogue with its tensors.
#[derive(CubeType, CubeLaunch)]
pub struct Destination {
    pub evaluator: Evaluator,
    pub inputs: Sequence<Global>,
    pub outputs: Sequence<Global>,
    pub extent: MatrixCoord,
}

/// The workspace for the parts of split tiles: one row-major tile in each slot.
#[derive(CubeType, CubeLaunch)]
pub struct Parts {
    pub buffer: Buffer,
    pub tile: MatrixCoord,
}

#[cube]
impl Parts {
    pub fn slot<A: Numeric, N: Size>(&self, slot: usize) -> TensorRef<A, N, RowMajor> {
        self.buffer.tensor::<A, N, RowMajor>(slot * self.tile.count(), RowMajor::new(self.tile.column()))
    }

    pub fn store<A: Numeric, N: Size>(&self, slot: usize, at: MatrixCoord, sums: Vector<A, N>) {
        let mut part = self.slot::<A, N>(slot);
        let offset = part.offset(at);
        part.write::<N>(offset, N::value(), sums);
    }
}

#[cube]
impl Destination {
    /// Disposes of the group of sums at `at` in the tile of `work`.
    pub fn emit<A: Numeric>(&self, parts: &Parts, work: &Work, at: MatrixCoord, sums: Vector<A, Group>) {
        if self.contains(&work.place, at) {
            if work.partial {
                parts.store::<A, Group>(work.slot, at, sums);
            } else {
                self.finish::<A>(&work.place, at, sums);
            }
        }
    }

    pub fn contains(&self, place: &Place, at: MatrixCoord) -> bool {
        (place.origin + at).within(self.extent)
    }

    /// Applies the epilogue to a group that starts inside the output, and stores the results.
    pub fn finish<A: Numeric>(&self, place: &Place, at: MatrixCoord, sums: Vector<A, Group>) {
        let at = place.origin + at;
        let valid = self.extent.column() - at.column();
        let mut inputs = Sequence::<Vector<f32, Group>>::new();
        #[unroll]
        for input in 0..self.inputs.len() {
            inputs.push(read::<Group>(&self.inputs[input], place.batch, at, valid));
        }
        let results = self.evaluator.evaluate_each::<A, Group>(sums, &inputs);
        #[unroll]
        for output in 0..self.outputs.len() {
            write::<A, Group>(&self.outputs[output], place.batch, at, valid, results[output]);
        }
    }
}

/// The first `valid` of `N` elements of a row, from `at` on.
#[cube]
pub fn read<N: Size>(tensor: &Global, batch: Coord<3>, at: MatrixCoord, valid: usize) -> Vector<f32, N> {
    let define!(T) = comptime![tensor.buffer.dtype.element()];
    let size!(S) = comptime![tensor.buffer.width];
    let matrix = tensor.matrix::<T, S, RowMajor>(batch);
    Vector::<f32, N>::cast_from(matrix.read::<N>(matrix.offset(at), valid))
}

#[cube]
pub fn write<A: Numeric, N: Size>(
    tensor: &Global,
    batch: Coord<3>,
    at: MatrixCoord,
    valid: usize,
    values: Vector<A, N>,
) {
    let define!(T) = comptime![tensor.buffer.dtype.element()];
    let size!(S) = comptime![tensor.buffer.width];
    let mut matrix = tensor.matrix::<T, S, RowMajor>(batch);
    let offset = matrix.offset(at);
    matrix.write::<N>(offset, valid, Vector::<T, N>::cast_from(values));
}
