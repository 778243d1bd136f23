//! f32 on tensor cores without losing precision.
//!
//! Each f32 is the exact sum of three bf16 *planes*: high, middle and low. Six of the nine products of
//! planes are large enough to matter. A packed factor holds its planes interleaved along K, a stage of
//! each in turn.
//!
//! Tensor cores truncate as they add, which would bias a long sum. So each step along K starts a fresh
//! sum with its smallest products, and adds the result to the total with a rounded addition.

use super::Math;
use cubecl::prelude::*;
use half::bf16;

pub const PLANES: usize = 3;
pub const PASSES: usize = 6;

/// The plane of A, and of B, that each pass multiplies: one hexadecimal digit for each, from the right.
const PASS_PLANES: [usize; 2] = [0x001102, 0x010120];

/// Which stage of packed factor number `factor` holds the data for `pass` of `step`.
#[cube]
pub fn stage_index(step: usize, pass: usize, #[comptime] factor: usize, #[comptime] math: Math) -> usize {
    if math == Math::Planes {
        step * PLANES + ((comptime![PASS_PLANES[factor]] >> (pass * 4)) & 15)
    } else {
        step
    }
}

/// Plane number `plane` of `x`.
///
/// The low plane meets only the other factor's high plane. So an infinity or NaN goes there, where no
/// zero or opposite sign of a lesser plane can turn it into a false NaN, and leaves its sign in the high.
#[cube]
pub fn plane_of(x: f32, #[comptime] plane: usize) -> bf16 {
    let bits = u32::reinterpret(x);
    let sign = bits & 0x8000_0000;
    let magnitude = bits & 0x7fff_ffff;
    let finite = magnitude < 0x7f80_0000;
    // Rounded to nearest, but never to infinity, and never to zero from anything else.
    let rounded = clamp((magnitude + 0x8000) & 0xffff_0000, min(magnitude, 1u32) << 16, 0x7f7f_0000u32);
    let high = f32::reinterpret(sign | select(finite, rounded, 0x3f80_0000u32));
    let rest = select(finite, x - high, 0.0f32);
    let middle = bf16::cast_from(rest);
    if plane == 0 {
        bf16::cast_from(high)
    } else if plane == 1 {
        middle
    } else {
        bf16::cast_from(select(finite, rest - f32::cast_from(middle), x))
    }
}
