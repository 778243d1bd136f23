// A kernel around each answer that is only a part of one. `answers.rs` includes this once for each folder of answers.

use crate::{
    kernels::{
        tensor_cores::{Atom, swizzled},
        vectors::{Four, main_loop, store},
    },
    watched::{Input, Ring, Tile},
};
use cubecl::prelude::*;

#[cube(launch)]
pub fn coalescing(values: &[f32], sums: &mut [f32], log: &mut [u32], length: usize) {
    sums[ABSOLUTE_POS] = answers::coalescing::part_of_sum(&Input::<f32>::new(values, &*log), length);
}

#[cube(launch)]
pub fn threadblock(values: &[f32], sums: &mut [f32], log: &mut [u32], _size: usize) {
    let mut tile = Tile::new(272usize, &*log);
    sums[ABSOLUTE_POS] = answers::threadblock::window_sum(&Input::<f32>::new(values, &*log), &mut tile);
}

#[cube(launch, create_dummy_kernel)]
pub fn occupancy(values: &[f32], sums: &mut [f32], log: &mut [u32], _size: usize) {
    sums[ABSOLUTE_POS] = answers::occupancy::block_sum(&Input::<f32>::new(values, &*log));
}

/// Twice the product of the first 3 values and the next 5.
#[cube(launch, create_dummy_kernel)]
pub fn thread(values: &[f32], products: &mut [f32], _log: &mut [u32], _size: usize) {
    let (mut a, mut b) = (Array::<f32>::new(3usize), Array::<f32>::new(5usize));
    let mut sums = Array::<f32>::new(15usize);
    #[unroll]
    for index in 0..15usize {
        a[index % 3] = values[index % 3];
        b[index % 5] = values[3 + index % 5];
        sums[index] = 0.0f32;
    }
    answers::thread::outer_product(&a, &b, &mut sums, 3usize, 5usize);
    answers::thread::outer_product(&a, &b, &mut sums, 3usize, 5usize);
    #[unroll]
    for index in 0..15usize {
        products[index] = sums[index];
    }
}

#[cube(launch)]
pub fn warp(matrix: &[f32], sums: &mut [f32], log: &mut [u32], _size: usize) {
    let mut tile = Tile::new(1056usize, &*log);
    sums[ABSOLUTE_POS] = answers::warp::row_sum(&Input::<f32>::new(matrix, &*log), &mut tile);
}

#[cube(launch)]
pub fn vectors(matrix: &[Four], sums: &mut [f32], log: &mut [u32], columns: usize) {
    sums[ABSOLUTE_POS] = answers::vectors::row_sum(&Input::<Four>::new(matrix, &*log), ABSOLUTE_POS, columns);
}

#[cube(launch)]
pub fn pipeline(values: &[f32], sums: &mut [f32], log: &mut [u32], steps: usize) {
    let mut tiles = Tile::new(64usize, &*log);
    sums[ABSOLUTE_POS] =
        answers::pipeline::sum_of_products(&Input::<f32>::new(values, &*log), &mut tiles, steps);
}

#[cube(launch, create_dummy_kernel)]
pub fn bottleneck(values: &[f32], largest: &mut [f32], _log: &mut [u32], length: usize) {
    let mut best = Array::<f32>::new(8usize);
    #[unroll]
    for index in 0..8usize {
        best[index] = 0.0f32;
    }
    for index in 0..length {
        answers::bottleneck::insert(&mut best, values[ABSOLUTE_POS * length + index]);
    }
    #[unroll]
    for index in 0..8usize {
        largest[8 * ABSOLUTE_POS + index] = best[index];
    }
}

#[cube(launch)]
pub fn mma(sums: &[Atom], masked: &mut [Atom], _log: &mut [u32], _size: usize) {
    masked[ABSOLUTE_POS] = answers::mma::lower_triangle(sums[ABSOLUTE_POS], ABSOLUTE_POS);
}

/// `words` has 16 plain lines. Each lane gives its four registers for each of four depths.
#[cube(launch)]
pub fn ldmatrix(words: &[f32], registers: &mut [f32], log: &mut [u32], _size: usize) {
    let (mut stage, lane) = (Tile::new(512usize, &*log), ABSOLUTE_POS);
    for line in 0..16usize {
        stage.write(swizzled(line, lane / 4) / 4 + lane % 4, words[32 * line + lane]);
    }
    stage.sync();
    for index in 0..16usize {
        registers[16 * lane + index] = answers::ldmatrix::register_of_a(&stage, lane, index % 4, index / 4);
    }
}

#[cube(launch)]
pub fn tensor_cores(values: &[f32], sums: &mut [f32], log: &mut [u32], steps: usize) {
    let (values, mut tiles) = (Input::<f32>::new(values, &*log), Tile::new(128usize, &*log));
    sums[ABSOLUTE_POS] = answers::tensor_cores::sum_of_products(&values, &mut tiles, steps, 4usize);
}

#[cube(launch)]
pub fn hopper(_values: &[f32], _results: &mut [f32], log: &mut [u32], stages: usize) {
    answers::hopper::produce(&Ring::new(&*log), 13usize, stages);
}

#[cube(launch)]
pub fn persistent(_values: &[f32], _results: &mut [f32], log: &mut [u32], steps: usize) {
    answers::persistent::produce(&Ring::new(&*log), 7usize, steps);
}

#[cube(launch)]
pub fn scheduling(values: &[f32], partials: &mut [f32], log: &mut [u32], k: usize) {
    partials[ABSOLUTE_POS] = answers::scheduling::partial_sum(&Input::<f32>::new(values, &*log), k);
}

#[cube(launch)]
pub fn epilogue(a: &[Four], b: &[Four], bias: &[Four], c: &mut [Four], m: usize, n: usize, k: usize) {
    let mut sums = main_loop(a, b, m, n, k);
    answers::epilogue::leaky_relu(&mut sums, bias);
    store(&sums, c, m, n);
}

#[cube(launch)]
pub fn reductions(row: &[f32], output: &mut [f32], log: &mut [u32], length: usize) {
    answers::reductions::softmax(&Input::<f32>::new(row, &*log), output, length);
}

/// A thread for each of 4 x 4 outputs. The `digits` are the stride, the dilation and the padding.
#[cube(launch)]
pub fn convolution(image: &[f32], patches: &mut [f32], _log: &mut [u32], digits: usize) {
    let (y, x) = (ABSOLUTE_POS / 4, ABSOLUTE_POS % 4);
    let (stride, dilation, padding) = (digits / 100, digits / 10 % 10, digits % 10);
    for tap in 0..9usize {
        patches[9 * ABSOLUTE_POS + tap] =
            answers::convolution::patch(image, 7usize, y, x, tap, stride, dilation, padding);
    }
}
