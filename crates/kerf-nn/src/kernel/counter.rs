//! Values that follow from an element's position, and lie in no buffer.

use super::{
    tensor::{Strided, dot},
    walk::{Access, Row},
};
use crate::random::{RANGE, bits, half_key};
use cubecl::prelude::*;
use kerf_layout::AlignedArray;

/// The f32 whose last bit counts 1. A number set into its bits needs no conversion, which is a slow instruction.
const WHOLE: f32 = 8_388_608.0;

/// Gives each element an index, as strides give it a place.
#[derive(CubeType, CubeLaunch)]
pub struct Counter {
    pub offset: usize,
    /// From the innermost axis out.
    pub row_strides: Sequence<usize>,
    pub column_strides: Sequence<usize>,
    /// Whether every line counts up by 1 from an even index.
    #[cube(comptime)]
    pub has_pairs: bool,
}

#[cube]
impl Counter {
    pub fn positions<A: Scalar, N: Size>(&self, row: &Row, access: &Access) -> AlignedArray<A, N> {
        let first = self.first(row, access);
        let step = if comptime![self.has_pairs] { 1usize.runtime() } else { self.column_strides[0usize] };
        let mut values = AlignedArray::<A, N>::empty();
        #[unroll]
        for element in 0..N::value() {
            values.insert(element, A::cast_from(first + element * step));
        }
        values
    }

    pub fn random<N: Size>(&self, row: &Row, access: &Access, key: &Strided) -> AlignedArray<f32, N> {
        let inner = half_key(key.word(0usize), key.word(1usize));
        let outer = half_key(key.word(2usize), key.word(3usize));
        let first = self.first(row, access);
        let width = N::value().comptime();
        let mut values = AlignedArray::<f32, N>::empty();
        if comptime![self.has_pairs] {
            #[unroll]
            for pair in 0..comptime![width / 2] {
                let both = bits(inner, outer, (first >> 1) + pair);
                values.insert(2 * pair, low_half(both));
                values.insert(2 * pair + 1, low_half(both >> 16));
            }
        } else {
            #[unroll]
            for element in 0..width {
                let index = first + element * self.column_strides[0usize];
                values.insert(element, low_half(bits(inner, outer, index >> 1) >> (16 * (index & 1) as u32)));
            }
        }
        values
    }

    fn first(&self, row: &Row, access: &Access) -> usize {
        self.offset + dot(&row.position, &self.row_strides) + dot(&access.position, &self.column_strides)
    }
}

#[cube]
fn low_half(bits: u32) -> f32 {
    f32::reinterpret(bits & comptime![RANGE - 1] | comptime![WHOLE.to_bits()]) - WHOLE
}
