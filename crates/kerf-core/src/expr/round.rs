//! Rounding an f32 to fewer bits with integer operations.
//!
//! A cast down and a cast up would be shorter, but Vulkan drivers remove that pair, and WGSL lets a cast round either way.

use cubecl::prelude::*;

const SIGN: u32 = 0x8000_0000;
const INFINITY: u32 = 0x7f80_0000;
/// The bits of 2^16, which f16 cannot reach, and of 2^-14, its smallest normal number.
const F16_OVERFLOW: u32 = 0x4780_0000;
const F16_NORMAL: u32 = 0x3880_0000;
/// The bits of 0.5, and its last place. That is also the step between f16's subnormals.
const HALF: u32 = 0x3f00_0000;
const F16_STEP: f32 = 1.0 / 16_777_216.0;
/// 1 + 2^-21, which adds 4 to 8 units in the last place.
const NUDGE: f32 = 1.0 + 4.0 * f32::EPSILON;

/// The nearest f16, with ties to even.
#[cube]
pub fn round_to_f16(x: f32) -> f32 {
    let bits = u32::reinterpret(x);
    let size = bits & comptime![!SIGN];
    let normal = without_low_bits(size, 13u32);
    let steps = u32::reinterpret(f32::reinterpret(size) + 0.5f32) - HALF;
    let subnormal = u32::reinterpret(f32::cast_from(steps) * F16_STEP);
    let rounded = select(size < F16_NORMAL, subnormal, select(normal < F16_OVERFLOW, normal, INFINITY));
    f32::reinterpret(select(size > INFINITY, bits, rounded | (bits & SIGN)))
}

/// The nearest bf16, with ties to even.
#[cube]
pub fn round_to_bf16(x: f32) -> f32 {
    let bits = u32::reinterpret(x);
    f32::reinterpret(select((bits & comptime![!SIGN]) > INFINITY, bits, without_low_bits(bits, 16u32)))
}

/// See [`Unary::Snap`](super::Unary::Snap). Cutting bits off keeps infinities and NaN, which adding to the bits would not.
#[cube]
pub fn snap(x: f32) -> f32 {
    f32::reinterpret(u32::reinterpret(x * NUDGE) & comptime![!15u32])
}

#[cube]
fn without_low_bits(bits: u32, #[comptime] count: u32) -> u32 {
    let below_half = comptime![(1u32 << (count - 1)) - 1];
    (bits + below_half + ((bits >> count) & 1u32)) & comptime![u32::MAX << count]
}
