//! A counter-based generator: number `index` is a hash of `index` and a key, so any kernel can make it again.
//!
//! One hash gives the numbers `2i` and `2i + 1`, since a thread on tensor cores holds pairs of neighbours. It spreads
//! the index by a multiplication, and then twice multiplies to 64 bits and folds the halves together, with half of the
//! key mixed in before each. That is five instructions, where attention has about as many for all else that it does to
//! a score. It is not for cryptography.

use cubecl::prelude::*;

/// A key is this many f32, drawn uniformly between 0 and 1.
pub const KEY_WORDS: usize = 4;
/// The numbers are whole, and below this.
pub const RANGE: u32 = 1 << 16;

/// Odd, so that multiplying by it loses no bit.
const SPREAD: u32 = 0x9e37_79b9;
/// Two of those of Philox (Salmon and others, 2011).
const MULTIPLIERS: [u32; 2] = [0xd256_d193, 0xcd9e_8d57];

/// Half of a key, from the bits of two of its words. Each has only some 24 that vary.
#[cube]
pub(crate) fn half_key(first: u32, second: u32) -> u32 {
    fold(first * SPREAD + second, comptime![MULTIPLIERS[0]])
}

/// The numbers `2 * pair` and `2 * pair + 1`, as the low and the high half.
#[cube]
pub(crate) fn bits(inner_key: u32, outer_key: u32, pair: usize) -> u32 {
    // Two shifts, since an index may have only 32 bits.
    let high = ((pair >> 16) >> 16) as u32;
    let first = fold(pair as u32 * SPREAD + inner_key, comptime![MULTIPLIERS[0]]);
    fold(first ^ (outer_key + high * SPREAD), comptime![MULTIPLIERS[1]])
}

#[cube]
fn fold(x: u32, multiplier: u32) -> u32 {
    (x * multiplier) ^ u32::mul_hi(x, multiplier)
}

/// Number `index`, for a key with these bits.
pub fn on_host(key: [u32; KEY_WORDS], index: u64) -> u32 {
    let spread = |x: u32, y: u32| x.wrapping_mul(SPREAD).wrapping_add(y);
    let fold = |x: u32, round: usize| {
        let product = u64::from(x) * u64::from(MULTIPLIERS[round]);
        (product ^ (product >> 32)) as u32
    };
    let [inner, outer] = [0, 2].map(|word| fold(spread(key[word], key[word + 1]), 0));
    let (low, high) = ((index >> 1) as u32, (index >> 33) as u32);
    let bits = fold(fold(spread(low, inner), 0) ^ spread(high, outer), 1);
    (bits >> (16 * (index & 1))) % RANGE
}
