//! An f32 as the sum of two TF32.

use cubecl::prelude::*;
use kerf_core::warp::{accumulator::Words, mma::round_to_tf32};

/// The bits of four f32 rounded to TF32, and of the rest.
#[derive(CubeType)]
pub struct Limbs {
    pub high: Vector<u32, Words>,
    pub low: Vector<u32, Words>,
}

#[cube]
pub fn limbs(x: Vector<f32, Words>) -> Limbs {
    let high = round_to_tf32(Vector::<u32, Words>::reinterpret(x));
    Limbs { high, low: Vector::<u32, Words>::reinterpret(x - Vector::<f32, Words>::reinterpret(high)) }
}
