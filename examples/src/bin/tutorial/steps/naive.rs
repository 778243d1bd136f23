//! One thread for each element of C.

use super::operands::{Operands, element, place_of, tile_origin};
use cubecl::prelude::*;
use kerf_layout::{ColumnMajor, MatrixCoord, RowMajor};

// ANCHOR: kernel
#[cube(launch_unchecked)]
pub fn naive(operands: &mut Operands, #[comptime] tile: MatrixCoord) {
    let at = tile_origin(tile.row()) + place_of(UNIT_POS_X as usize);
    if at.within(operands.extent) {
        let a = operands.a();
        let b = operands.b();
        let mut sum = 0.0f32;
        for k in 0..operands.k {
            sum += element::<RowMajor>(&a, at.row(), k) * element::<ColumnMajor>(&b, at.column(), k);
        }
        operands.store(at, sum);
    }
}
// ANCHOR_END: kernel
