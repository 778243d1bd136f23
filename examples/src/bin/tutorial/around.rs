// A kernel around each answer that is only a part of one. `checks.rs` includes this once for each file of `answers`.

use crate::kernels::vectors::Four;
use cubecl::prelude::*;

#[cube(launch)]
pub fn block_sums(values: &[f32], sums: &mut [f32]) {
    sums[ABSOLUTE_POS] = answers::block_sum(values[ABSOLUTE_POS]);
}

/// Twice the product of the first 3 values and the next 5.
#[cube(launch)]
pub fn outer_products(values: &[f32], products: &mut [f32]) {
    let (mut a, mut b) = (Array::<f32>::new(3usize), Array::<f32>::new(5usize));
    let mut sums = Array::<f32>::new(15usize);
    #[unroll]
    for index in 0..15usize {
        a[index % 3] = values[index % 3];
        b[index % 5] = values[3 + index % 5];
        sums[index] = 0.0f32;
    }
    answers::outer_product(&a, &b, &mut sums, 3usize, 5usize);
    answers::outer_product(&a, &b, &mut sums, 3usize, 5usize);
    #[unroll]
    for index in 0..15usize {
        products[index] = sums[index];
    }
}

#[cube(launch)]
pub fn row_sums(matrix: &[Four], sums: &mut [f32]) {
    sums[ABSOLUTE_POS] = answers::row_sum(matrix, ABSOLUTE_POS, 44usize);
}
