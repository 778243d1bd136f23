//! A counter-based generator: number `index` is a hash of `index` and a key, so any kernel can make it again.
//!
//! One hash gives the numbers `2i` and `2i + 1`, since a thread on tensor cores holds pairs of neighbours. It is two
//! rounds of Chris Wellons's `lowbias32`, with half of the key added before each. It is not for cryptography.

use cubecl::prelude::*;

/// A key is this many f32, drawn uniformly between 0 and 1.
pub const KEY_WORDS: usize = 4;
/// The numbers are whole, and below this.
pub const RANGE: u32 = 1 << 16;

/// Odd, so that multiplying by it loses no bit.
const SPREAD: u32 = 0x9e37_79b9;
const MULTIPLIERS: [u32; 2] = [0x7feb_352d, 0x846c_a68b];

/// Half of a key, from the bits of two of its words. Each has only some 24 that vary.
#[cube]
pub(crate) fn half_key(first: u32, second: u32) -> u32 {
    first * SPREAD + second
}

/// The numbers `2 * pair` and `2 * pair + 1`, as the low and the high half.
#[cube]
pub(crate) fn bits(inner_key: u32, outer_key: u32, pair: usize) -> u32 {
    // Two shifts, since an index may have only 32 bits.
    let high = ((pair >> 16) >> 16) as u32;
    mix(mix(pair as u32 + inner_key) + outer_key + high * SPREAD)
}

#[cube]
fn mix(x: u32) -> u32 {
    let x = (x ^ (x >> 16)) * comptime![MULTIPLIERS[0]];
    let x = (x ^ (x >> 15)) * comptime![MULTIPLIERS[1]];
    x ^ (x >> 16)
}

/// Number `index`, for a key with these bits.
pub fn on_host(key: [u32; KEY_WORDS], index: u64) -> u32 {
    let mix = |x: u32| {
        let x = (x ^ (x >> 16)).wrapping_mul(MULTIPLIERS[0]);
        let x = (x ^ (x >> 15)).wrapping_mul(MULTIPLIERS[1]);
        x ^ (x >> 16)
    };
    let [inner, outer] = [0, 2].map(|word| key[word].wrapping_mul(SPREAD).wrapping_add(key[word + 1]));
    let (low, high) = ((index >> 1) as u32, (index >> 33) as u32);
    let bits = mix(mix(low.wrapping_add(inner)).wrapping_add(outer).wrapping_add(high.wrapping_mul(SPREAD)));
    (bits >> (16 * (index & 1))) % RANGE
}
