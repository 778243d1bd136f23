//! The numbers of FP8, from their bits. Most devices have no instruction for that.

use cubecl::prelude::*;
use kerf_core::{
    DType,
    arch::{Math, ptx},
};

const SIGN: u32 = 0x80;
const MAGNITUDE: u32 = 0x7f;
pub const BOTH_HALVES: u32 = 0x0001_0001;
pub const MINUS_ZEROS: u32 = 0x8000 * BOTH_HALVES;

/// The bits of the mantissa, the bias of the exponent, and the lowest magnitude that is not finite.
fn format(dtype: DType) -> (u32, u32, u32) {
    match dtype {
        DType::E4M3 => (3, 7, 0x7f),
        DType::E5M2 => (2, 15, 0x7c),
        DType::F16 => (10, 15, 0x7c00),
        DType::BF16 => (7, 127, 0x7f80),
        _ => (23, 127, 0x7f80_0000),
    }
}

/// The number in the lowest byte of `word`.
#[cube]
pub fn as_f32(word: u32, #[comptime] dtype: DType) -> f32 {
    let ((mantissa, bias, special), (wide_mantissa, wide_bias, infinity)) =
        comptime![(format(dtype), format(DType::F32))];
    let magnitude = word & MAGNITUDE;
    let normal =
        (magnitude << comptime![wide_mantissa - mantissa]) + comptime![(wide_bias - bias) << wide_mantissa];
    // A device may flush the subnormal numbers of f32, so those of FP8 do not pass through them.
    let subnormal =
        u32::reinterpret(f32::cast_from(magnitude) * comptime![0.5f32.powi((bias + mantissa - 1) as i32)]);
    let bits =
        select(magnitude >> mantissa == 0, subnormal, normal) | select(magnitude >= special, infinity, 0u32);
    f32::reinterpret(bits | ((word & SIGN) << 24))
}

/// The numbers in the lowest byte of each half, in the type of `math`.
#[cube]
pub fn as_pair(halves: u32, #[comptime] dtype: DType, #[comptime] math: Math) -> u32 {
    let ((mantissa, bias, special), (wide_mantissa, wide_bias, infinity)) =
        comptime![(format(dtype), format(math.dtype()))];
    let magnitudes = halves & comptime![MAGNITUDE * BOTH_HALVES];
    // A magnitude that is not finite carries into the sign's place, and that bit then fills the exponent.
    let carries = (magnitudes + comptime![(SIGN - special) * BOTH_HALVES]) & comptime![SIGN * BOTH_HALVES];
    let bits = (magnitudes << comptime![wide_mantissa - mantissa]) | (carries * comptime![infinity / SIGN]);
    let rebias = comptime![((2 * wide_bias - bias) << wide_mantissa) * BOTH_HALVES];
    ptx::fma_pairs(bits | ((halves << 8) & MINUS_ZEROS), rebias.runtime(), MINUS_ZEROS, math)
}
