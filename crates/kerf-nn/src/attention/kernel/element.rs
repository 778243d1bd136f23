//! Reading a tensor of any type as f32, and the place of a lane's elements.

use super::code::Code;
use cubecl::prelude::*;
use kerf_core::{
    arch::ptx,
    global::Global,
    warp::{
        LANES,
        accumulator::{ATOM, QUAD},
    },
};
use kerf_layout::{Coord, MatrixCoord, RowMajor};

/// One element of a tensor whose vectors are single elements.
#[cube]
pub fn element(tensor: &Global, batch: Coord<3>, at: MatrixCoord) -> f32 {
    let define!(T) = comptime![tensor.buffer.dtype.element()];
    let matrix = tensor.matrix::<T, Const<1>, RowMajor>(batch);
    f32::cast_from(matrix.vector(matrix.offset(at)).extract(0usize))
}

/// `N` elements of a row of `length`, from `at` on. Those past its end are zero.
#[cube]
pub fn read<N: Size>(tensor: &Global, batch: Coord<3>, at: MatrixCoord, length: usize) -> Vector<f32, N> {
    let define!(T) = comptime![tensor.buffer.dtype.element()];
    let size!(S) = comptime![tensor.buffer.width];
    let matrix = tensor.matrix::<T, S, RowMajor>(batch);
    Vector::<f32, N>::cast_from(matrix.read::<N>(matrix.offset(at), length - min(at.column(), length)))
}

/// The reverse of `read`.
#[cube]
pub fn write<N: Size>(
    tensor: &Global,
    batch: Coord<3>,
    at: MatrixCoord,
    length: usize,
    values: Vector<f32, N>,
) {
    let define!(T) = comptime![tensor.buffer.dtype.element()];
    let size!(S) = comptime![tensor.buffer.width];
    let mut matrix = tensor.matrix::<T, S, RowMajor>(batch);
    let offset = matrix.offset(at);
    matrix.write::<N>(offset, length - min(at.column(), length), Vector::<T, N>::cast_from(values));
}

/// Where this lane's first element lies in the block's tile. Every engine deals elements as tensor cores do.
#[cube]
pub fn corner(#[comptime] code: Code) -> MatrixCoord {
    // Read anew, so that nothing which follows from it waits in a register during the products.
    let thread =
        if comptime![code.engine.is_chunked()] { UNIT_POS_X as usize } else { ptx::fresh_thread_index() };
    MatrixCoord::new(
        thread / LANES * comptime![code.warp_scores().row()] + thread % LANES / QUAD,
        thread % QUAD * 2,
    )
}

/// From there to its upper (0) or lower (1) row of the `down`th row of atoms.
pub fn row_step(down: usize, half: usize) -> usize {
    (2 * down + half) * ATOM.row() / 2
}

/// From there to the left (0) or right (1) column of its pair in the `across`th atom.
pub fn column_step(across: usize, side: usize) -> usize {
    across * ATOM.column() + side
}
