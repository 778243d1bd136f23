//! The exercises, for you to fill in. `scripts/run tutorial CHAPTER --exercise` checks one.

// An answer uses what a blank does not.
#![allow(unused_imports, unused_variables)]

use crate::kernels::vectors::Four;
use anyhow::Result;
use cubecl::prelude::*;
use kerf_gemm::{Activation, Binary, Epilogue};
use std::{collections::HashSet, ops::Range};

// ANCHOR: machine
/// The least time, in seconds, that a GEMM of M x N x K can take on a card with that arithmetic rate and
/// bandwidth.
pub fn least_seconds([m, n, k]: [f64; 3], element_bytes: f64, flops: f64, bytes_per_second: f64) -> f64 {
    0.0
}
// ANCHOR_END: machine

// ANCHOR: naive
/// C = A x B, where B is stored as N rows of K. Blocks have 32 x 8 threads, with rows of C along x.
#[cube(launch)]
pub fn with_b_transposed(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    c[0] = 0.0f32;
}
// ANCHOR_END: naive

// ANCHOR: coalescing
/// The sectors that a warp touches if lane `l` loads the f32 at index `first + l * stride`.
pub fn sectors(first: usize, stride: usize) -> usize {
    0
}
// ANCHOR_END: coalescing

// ANCHOR: threadblock
/// Each of a block's 256 threads calls this with its own value. All get the sum of the 256.
#[cube]
pub fn block_sum(value: f32) -> f32 {
    value
}
// ANCHOR_END: threadblock

// ANCHOR: occupancy
/// The blocks that a multiprocessor of an H100 holds at once, if each thread has that many registers.
pub fn resident_blocks(threads: usize, registers: usize, shared_kib: usize) -> usize {
    0
}
// ANCHOR_END: occupancy

// ANCHOR: thread
/// Adds `a[i] * b[j]` to `sums[i * columns + j]`, for `rows` values of `a` and `columns` of `b`.
#[cube]
pub fn outer_product(
    a: &Array<f32>,
    b: &Array<f32>,
    sums: &mut Array<f32>,
    #[comptime] rows: usize,
    #[comptime] columns: usize,
) {
    sums[0] += a[0] * b[0];
}
// ANCHOR_END: thread

// ANCHOR: warp
/// The turns that a warp takes to read one f32 of shared memory in each lane, at these indices.
pub fn turns(indices: [usize; 32]) -> usize {
    0
}
// ANCHOR_END: warp

// ANCHOR: vectors
/// The sum of row `row` of a matrix that has `columns` columns, which is a multiple of four.
#[cube]
pub fn row_sum(matrix: &[Four], row: usize, columns: usize) -> f32 {
    matrix[0].extract(0usize)
}
// ANCHOR_END: vectors

// ANCHOR: pipeline
/// The fewest stages with which no step waits, if a copy into a stage takes `latency` clocks and a step
/// takes `step`.
pub fn stages(latency: usize, step: usize) -> usize {
    0
}
// ANCHOR_END: pipeline

// ANCHOR: tensor-cores
/// The lane that holds the sum at `row` and `column` of an atom, and which of its four sums that is.
pub fn owner_of_sum(row: usize, column: usize) -> (usize, usize) {
    (0, 0)
}
// ANCHOR_END: tensor-cores

// ANCHOR: hopper
/// Which slot the producer fills for `step`, and the parity that it first waits for at that slot's barrier
/// "empty", if any.
pub fn producer_wait(step: usize, stages: usize) -> (usize, Option<usize>) {
    (0, None)
}
// ANCHOR_END: hopper

// ANCHOR: scheduling
/// What `block` does under stream-K: in order, each tile that it works on, with its steps of that tile.
pub fn stream_k(block: usize, blocks: usize, tiles: usize, steps: usize) -> Vec<(usize, Range<usize>)> {
    Vec::new()
}
// ANCHOR_END: scheduling

// ANCHOR: epilogue
/// With `x = A x B + bias`, this stores `x` where that is positive, and `x / 4` elsewhere.
pub fn leaky_relu() -> Result<Epilogue> {
    Ok(Epilogue::build(|graph| graph.store(graph.accumulator() + graph.input()))?)
}
// ANCHOR_END: epilogue

// ANCHOR: attention
/// Each argument is `[largest, total, sum]` of one query and one output, over some of the keys. Give those
/// of all.
pub fn merge(first: [f64; 3], second: [f64; 3]) -> [f64; 3] {
    first
}
// ANCHOR_END: attention

// ANCHOR: convolution
/// The input pixel that `tap` reads for the pixel `output`, along an axis of `length` pixels. `None` in the
/// padding.
pub fn input_pixel(
    output: usize,
    tap: usize,
    length: usize,
    [stride, dilation, padding]: [usize; 3],
) -> Option<usize> {
    None
}
// ANCHOR_END: convolution

// ANCHOR: burn
/// Divides each row by its length. This is right already, but make it one kernel.
pub fn normalize(x: burn::Tensor<2>) -> burn::Tensor<2> {
    let lengths = x.clone().square().sum_dim(1).sqrt().into_data();
    let device = x.device();
    x / burn::Tensor::from_data(lengths, &device)
}
// ANCHOR_END: burn
