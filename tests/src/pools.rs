//! Pools and interpolations with their gradients, against Flex. Each runs on an image in rows, and on one with its channels last.

use crate::harness::{Run, Tolerance, all_on_kerf};
use burn::{
    prelude::*,
    tensor::{
        module::*,
        ops::{AvgPoolOptions, InterpolateMode, InterpolateOptions, MaxPoolOptions},
    },
};

fn on_images(tolerance: Tolerance, functions: &[&dyn Fn(Tensor<4>) -> Tensor<4>]) {
    all_on_kerf(tolerance, |run: &mut Run| {
        run.autodiff();
        for image in [run.tensor([2, 3, 9, 11]), run.tensor([2, 9, 11, 8]).permute([0, 3, 1, 2])] {
            functions.iter().for_each(|function| run.keep_with_gradient(&image, function));
        }
    });
}

/// The eighths tie often, so this also checks which maximum gets the gradient.
#[test]
fn maxima() {
    let sliding = |size, stride, padding| MaxPoolOptions::new(size).with_stride(stride).with_padding(padding);
    on_images(
        Tolerance::Exact,
        &[
            &|x| max_pool2d(x, sliding([3, 3], [2, 2], [1, 1])),
            &|x| max_pool2d(x, sliding([5, 5], [1, 1], [2, 2])),
            &|x| max_pool2d(x, sliding([2, 3], [3, 2], [0, 1]).with_dilation([2, 2]).with_ceil_mode(true)),
            &|x| {
                max_pool1d(x.flatten(1, 2), MaxPoolOptions::new([3]).with_stride([2]).with_padding([1]))
                    .unsqueeze()
            },
            &|x| {
                max_pool2d(
                    x.clone().mask_fill(x.lower_scalar(0.9), f32::NEG_INFINITY),
                    sliding([3, 3], [2, 2], [1, 1]),
                )
                .exp()
                .floor()
            },
        ],
    );
}

#[test]
fn averages() {
    let sliding = |size, stride, padding| AvgPoolOptions::new(size).with_stride(stride).with_padding(padding);
    on_images(
        Tolerance::Rounding,
        &[
            &|x| avg_pool2d(x, sliding([3, 3], [2, 2], [1, 1]).with_count_include_pad(false)),
            &|x| {
                avg_pool2d(
                    x,
                    sliding([4, 3], [2, 3], [1, 1]).with_count_include_pad(true).with_ceil_mode(true),
                )
            },
            &|x| avg_pool1d(x.flatten(1, 2), AvgPoolOptions::new([2]).with_stride([3])).unsqueeze(),
            &|x| adaptive_avg_pool2d(x, [1, 1]),
            &|x| adaptive_avg_pool2d(x, [4, 14]),
        ],
    );
}

#[test]
fn interpolations() {
    let to = |mode: InterpolateMode, size, aligns| {
        move |x| {
            interpolate(
                x,
                InterpolateOptions::new(mode.clone()).with_output_size(size).with_align_corners(aligns),
            )
        }
    };
    on_images(
        Tolerance::Rounding,
        &[
            &to(InterpolateMode::Nearest, [18, 22], false),
            &to(InterpolateMode::Nearest, [4, 13], false),
            &to(InterpolateMode::Bilinear, [14, 5], true),
            &to(InterpolateMode::Bilinear, [18, 22], false),
            &to(InterpolateMode::Bicubic, [12, 7], false),
        ],
    );
}
