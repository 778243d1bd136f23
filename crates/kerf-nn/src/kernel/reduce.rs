//! Reducing values among the threads of a block, in a fixed order.

use super::code::Threads;
use crate::problem::Reduction;
use cubecl::prelude::*;
use kerf_core::expr::constant;

/// The most values that a thread reads in one round through shared memory.
const FAN_IN: usize = 16;

#[cube]
pub fn identity(#[comptime] reduction: Reduction) -> f32 {
    constant(comptime![
        match reduction {
            Reduction::Sum => 0.0f32,
            Reduction::Product => 1.0,
            Reduction::Max => f32::NEG_INFINITY,
            Reduction::Min => f32::INFINITY,
        }
        .to_bits()
    ])
}

#[cube]
pub fn combine(x: f32, y: f32, #[comptime] reduction: Reduction) -> f32 {
    match reduction {
        Reduction::Sum => x + y,
        Reduction::Product => x * y,
        Reduction::Max => max_nan(x, y),
        Reduction::Min => min_nan(x, y),
    }
}

/// Reduces each of `values` among the threads that are multiples of `near` apart, within runs of `far` threads. Both
/// are powers of two. Each thread gets the results, and the whole block must call it.
#[cube]
pub fn among_threads(
    values: &mut Array<f32>,
    exchange: &mut Shared<[f32]>,
    near: usize,
    far: usize,
    #[comptime] kinds: Vec<Reduction>,
    #[comptime] threads: Threads,
) {
    let count = comptime![kinds.len()];
    #[unroll]
    for bit in 0..comptime![threads.lanes.ilog2() as usize] {
        let apart = comptime![1usize << bit];
        if apart >= near && apart < far {
            #[unroll]
            for index in 0..count {
                let other = plane_shuffle_xor(values[index], comptime![apart as u32]);
                values[index] = combine(values[index], other, comptime![kinds[index]]);
            }
        }
    }

    let thread = UNIT_POS_X as usize;
    let mut apart = max(near, threads.lanes);
    while apart < far {
        let run = min(apart * FAN_IN, far);
        #[unroll]
        for index in 0..count {
            exchange[index * threads.count + thread] = values[index];
        }
        sync_cube();
        let first = thread - (thread & (run - 1)) + (thread & (apart - 1));
        #[unroll]
        for index in 0..count {
            values[index] = exchange[index * threads.count + first];
        }
        for other in range_stepped(apart, run, apart) {
            #[unroll]
            for index in 0..count {
                let value = exchange[index * threads.count + first + other];
                values[index] = combine(values[index], value, comptime![kinds[index]]);
            }
        }
        sync_cube();
        apart = run;
    }
}
