//! f32 on tensor cores without losing precision.
//!
//! Each f32 is the exact sum of three bf16 *limbs*: high, middle and low. Six of the nine products of limbs are
//! large enough to matter, and a step along K makes one *pass* for each. A packed operand holds its limbs
//! interleaved along K, a stage of each in turn.

use crate::Side;
use cubecl::prelude::*;
use half::bf16;

const HIGH: usize = 0;
const MIDDLE: usize = 1;
const LOW: usize = 2;
pub const LIMBS: usize = 3;

/// The limbs of A and B that each pass multiplies. The smallest products come first, so that they are not truncated.
pub const PRODUCTS: [[usize; 2]; 6] =
    [[LOW, HIGH], [HIGH, LOW], [MIDDLE, MIDDLE], [MIDDLE, HIGH], [HIGH, MIDDLE], [HIGH, HIGH]];

/// Parts of an f32's bits.
const SIGN: u32 = 1 << 31;
const INFINITY: u32 = f32::INFINITY.to_bits();
const ONE: u32 = 1f32.to_bits();
/// The bits that a bf16 keeps, half of its last place, and its largest finite value.
const KEPT: u32 = 0xffff_0000;
const HALF_PLACE: u32 = 0x8000;
const LARGEST: u32 = f32::MAX.to_bits() & KEPT;

/// One column of [`PRODUCTS`] at four bits an entry, since a kernel can shift a constant but cannot index one.
fn nibbles(side: Side) -> usize {
    PRODUCTS.iter().rev().fold(0, |nibbles, limbs| nibbles << 4 | limbs[side])
}

/// The limb of the operand that `pass` multiplies.
#[cube]
pub fn of_pass(pass: usize, #[comptime] side: Side) -> usize {
    (comptime![nibbles(side)] >> (pass * 4)) & 15
}

/// The high limb of `x`, and what the others must add up to.
///
/// The low limb meets only the other operand's high limb. So an infinity or NaN goes there, where no
/// zero or opposite sign of a lesser limb can turn it into a false NaN, and leaves its sign in the high.
#[cube]
fn high_and_rest(x: f32) -> (f32, f32) {
    let bits = u32::reinterpret(x);
    let magnitude = bits & comptime![!SIGN];
    // Rounded to nearest, but never to infinity, and never to zero from anything else.
    let rounded = clamp((magnitude + HALF_PLACE) & KEPT, min(magnitude, 1u32) << 16, LARGEST);
    let high = f32::reinterpret((bits & SIGN) | select(is_finite(x), rounded, ONE));
    (high, select(is_finite(x), x - high, 0.0f32))
}

#[cube]
fn is_finite(x: f32) -> bool {
    u32::reinterpret(x) & comptime![!SIGN] < INFINITY
}

/// The limbs of `x`, from the high one down.
#[cube]
pub fn split<N: Size>(x: Vector<f32, N>) -> Sequence<Vector<bf16, N>> {
    let count = N::value().comptime();
    let (mut high, mut rest) = (x, x);
    #[unroll]
    for element in 0..count {
        let (own_high, own_rest) = high_and_rest(x.extract(element));
        high.insert(element, own_high);
        rest.insert(element, own_rest);
    }
    let middle = Vector::<bf16, N>::cast_from(rest);
    let mut low = rest - Vector::<f32, N>::cast_from(middle);
    #[unroll]
    for element in 0..count {
        let own = x.extract(element);
        low.insert(element, select(is_finite(own), low.extract(element), own));
    }
    let mut limbs = Sequence::new();
    limbs.push(Vector::<bf16, N>::cast_from(high));
    limbs.push(middle);
    limbs.push(Vector::<bf16, N>::cast_from(low));
    limbs
}
