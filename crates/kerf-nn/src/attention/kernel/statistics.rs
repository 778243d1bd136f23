//! The four numbers that forward keeps for each query.
//!
//! The largest score and the sum stay apart. Beside a mask's -10,000, their sum would lose the second.

use cubecl::prelude::*;
use kerf_core::expr::constant;
use std::f32::consts::LOG2_E;

pub const WIDTH: usize = 4;
pub type Width = Const<WIDTH>;

/// The natural log-sum-exp. In backward's own copy, the query's output times its gradient takes that place.
pub const LOG_SUM_EXP: usize = 0;
pub const DELTA: usize = 0;
/// The largest score, and the base-2 logarithm of the sum. With no finite score, they are zero and infinity.
pub const LARGEST: usize = 1;
pub const LOG_SUM: usize = 2;
/// In backward's copy, 1 if closed tiles have weight for a query nearby.
pub const IS_EXPOSED: usize = 3;

/// One of a score's units is worth `unit`.
#[cube]
pub fn statistics(largest: f32, sum: f32, unit: f32) -> Vector<f32, Width> {
    let is_empty = sum == 0.0;
    let logarithm = select(is_empty, 1.0f32, sum).ln();
    let mut all = Vector::<f32, Width>::new(0.0f32);
    all.insert(LOG_SUM_EXP, largest * unit + logarithm);
    all.insert(LARGEST, select(is_empty, 0.0f32, largest));
    all.insert(LOG_SUM, select(is_empty, infinity(), logarithm * LOG2_E));
    all
}

#[cube]
pub fn infinity() -> f32 {
    constant(comptime![f32::INFINITY.to_bits()])
}
