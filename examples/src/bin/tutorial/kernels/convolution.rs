//! A convolution of 3 x 3 as a GEMM whose A is never stored.

use super::threadblock::{SIDE, THREADS, element};
use crate::problem::Matrix;
use cubecl::prelude::*;

// ANCHOR: patch
/// Element `i` of row `pixel` of the matrix of patches, for a square image with `side` pixels to a side.
#[cube]
fn patch(image: &[f32], pixel: usize, i: usize, side: usize, channels: usize) -> f32 {
    let (tap, channel) = (i / channels, i % channels);
    // These count from the border of zeros, so the image lies at 1 to `side`.
    let (y, x) = (pixel / side + tap / 3, pixel % side + tap % 3);
    let mut value = 0.0f32;
    if tap < 9 && y >= 1 && y <= side && x >= 1 && x <= side {
        value = image[((y - 1) * side + x - 1) * channels + channel];
    }
    value
}
// ANCHOR_END: patch

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn convolve(image: &[f32], weight: &[f32], output: &mut [f32], side: usize, channels: usize, n: usize) {
    let (m, k) = (side * side, 9 * channels);
    let mut a_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let mut b_tile = Shared::<[f32]>::new_slice(SIDE * SIDE);
    let (y, x) = (UNIT_POS_X as usize / SIDE, UNIT_POS_X as usize % SIDE);
    let (row, column) = (CUBE_POS_Y as usize * SIDE + y, CUBE_POS_X as usize * SIDE + x);

    let mut sum = 0.0f32;
    for start in range_stepped(0usize, k, SIDE) {
        a_tile[y * SIDE + x] = patch(image, row, start + x, side, channels); // The one change.
        b_tile[y * SIDE + x] = element(weight, start + y, column, k, n);
        sync_cube();
        #[unroll]
        for i in 0..SIDE {
            sum += a_tile[y * SIDE + i] * b_tile[i * SIDE + x];
        }
        sync_cube();
    }
    if row < m && column < n {
        output[row * n + column] = sum;
    }
}
// ANCHOR_END: kernel

/// `image` is `[side, side, channels]`, `weight` is `[9 * channels, n]`, and `output` is `[side * side, n]`.
pub fn launch(client: &Client, image: &Matrix, weight: &Matrix, output: &Matrix) {
    let (side, channels, n) = (image.layout.shape()[0], image.layout.shape()[2], weight.layout.shape()[1]);
    let blocks = CubeCount::Static(n.div_ceil(SIDE) as u32, (side * side).div_ceil(SIDE) as u32, 1);
    let [image, weight, output] = [image, weight, output].map(Matrix::argument);
    let threads = CubeDim::new_1d(THREADS as u32);
    // SAFETY: the buffers have those shapes, and the kernel stays within them.
    unsafe { convolve::launch_unchecked(client, blocks, threads, image, weight, output, side, channels, n) }
}
