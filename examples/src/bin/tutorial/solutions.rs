//! An answer to each exercise of `exercises.rs`.

use crate::kernels::vectors::Four;
use anyhow::Result;
use cubecl::prelude::*;
use kerf_gemm::{Binary, Epilogue};
use std::{collections::HashSet, ops::Range};

pub fn least_seconds([m, n, k]: [f64; 3], element_bytes: f64, flops: f64, bytes_per_second: f64) -> f64 {
    let (arithmetic, traffic) = (2.0 * m * n * k, (m * k + k * n + m * n) * element_bytes);
    f64::max(arithmetic / flops, traffic / bytes_per_second)
}

#[cube(launch)]
pub fn with_b_transposed(a: &[f32], b: &[f32], c: &mut [f32], m: usize, n: usize, k: usize) {
    let row = (CUBE_POS_X * CUBE_DIM_X + UNIT_POS_X) as usize;
    let column = (CUBE_POS_Y * CUBE_DIM_Y + UNIT_POS_Y) as usize;
    if row < m && column < n {
        let mut sum = 0.0f32;
        for i in 0..k {
            sum += a[row * k + i] * b[column * k + i];
        }
        c[row * n + column] = sum;
    }
}

pub fn sectors(first: usize, stride: usize) -> usize {
    (0..32).map(|lane| (first + lane * stride) * 4 / 32).collect::<HashSet<_>>().len()
}

#[cube]
pub fn block_sum(value: f32) -> f32 {
    let mut values = Shared::<[f32]>::new_slice(256usize);
    values[UNIT_POS_X as usize] = value;
    sync_cube();
    let mut sum = 0.0f32;
    for thread in 0..256usize {
        sum += values[thread];
    }
    sum
}

pub fn resident_blocks(threads: usize, registers: usize, shared_kib: usize) -> usize {
    (2048 / threads).min(65_536 / (threads * registers)).min(228 / (shared_kib + 1)).min(32)
}

#[cube]
pub fn outer_product(
    a: &Array<f32>,
    b: &Array<f32>,
    sums: &mut Array<f32>,
    #[comptime] rows: usize,
    #[comptime] columns: usize,
) {
    #[unroll]
    for i in 0..rows {
        #[unroll]
        for j in 0..columns {
            sums[i * columns + j] += a[i] * b[j];
        }
    }
}

pub fn turns(indices: [usize; 32]) -> usize {
    let distinct = HashSet::from(indices);
    (0..32).map(|bank| distinct.iter().filter(|&index| index % 32 == bank).count()).max().unwrap_or(0)
}

#[cube]
pub fn row_sum(matrix: &[Four], row: usize, columns: usize) -> f32 {
    let mut sums = Four::new(0.0f32);
    for index in 0..columns / 4 {
        sums += matrix[row * columns / 4 + index];
    }
    sums.extract(0usize) + sums.extract(1usize) + sums.extract(2usize) + sums.extract(3usize)
}

pub fn stages(latency: usize, step: usize) -> usize {
    1 + latency.div_ceil(step)
}

pub fn owner_of_sum(row: usize, column: usize) -> (usize, usize) {
    (row % 8 * 4 + column / 2, row / 8 * 2 + column % 2)
}

pub fn producer_wait(step: usize, stages: usize) -> (usize, Option<usize>) {
    (step % stages, (step / stages).checked_sub(1).map(|lap| lap % 2))
}

pub fn stream_k(block: usize, blocks: usize, tiles: usize, steps: usize) -> Vec<(usize, Range<usize>)> {
    let [start, end] = [block, block + 1].map(|block| block * tiles * steps / blocks);
    let own = |tile: usize| start.saturating_sub(tile * steps)..end.saturating_sub(tile * steps).min(steps);
    (0..tiles).map(|tile| (tile, own(tile))).filter(|(_, steps)| !steps.is_empty()).collect()
}

pub fn leaky_relu() -> Result<Epilogue> {
    Ok(Epilogue::build(|graph| {
        let x = graph.accumulator() + graph.input();
        graph.store(graph.constant(0.0).binary(Binary::Less, x).select(x, x * 0.25));
    })?)
}

pub fn merge(first: [f64; 3], second: [f64; 3]) -> [f64; 3] {
    let largest = first[0].max(second[0]);
    let (one, other) = ((first[0] - largest).exp(), (second[0] - largest).exp());
    [largest, first[1] * one + second[1] * other, first[2] * one + second[2] * other]
}

pub fn input_pixel(
    output: usize,
    tap: usize,
    length: usize,
    [stride, dilation, padding]: [usize; 3],
) -> Option<usize> {
    (output * stride + tap * dilation).checked_sub(padding).filter(|&pixel| pixel < length)
}

pub fn normalize(x: burn::Tensor<2>) -> burn::Tensor<2> {
    x.clone() / x.square().sum_dim(1).sqrt()
}
