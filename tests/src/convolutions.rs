//! Burn's convolutions: their values and gradients, and that Kerf's kernels compute them.

use crate::harness::{Outcome, Run, Tolerance, compare, dtypes};
use burn::{
    nn::{BatchNormConfig, GroupNormConfig, PaddingConfig2d, pool::MaxPool2dConfig},
    prelude::*,
    tensor::{
        DType,
        activation::relu,
        module,
        ops::{ConvOptions, ConvTransposeOptions, InterpolateMode, InterpolateOptions},
    },
};

fn only_kerf(outcome: &Outcome) -> bool {
    outcome.launches.iter().all(|kernel| kernel.starts_with("kerf_"))
}

/// Compares a layer's output and its three gradients exactly. `shapes` are the input's and the weight's.
fn check<const D: usize>(
    [input, weight]: [[usize; D]; 2],
    channels: usize,
    layer: impl Fn(Tensor<D>, Tensor<D>, Option<Tensor<1>>) -> Tensor<D>,
) {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Exact, |run| {
            run.autodiff();
            let (x, weight) = (run.tensor(input).require_grad(), run.tensor(weight).require_grad());
            let bias = run.tensor([channels]).require_grad();
            let y = layer(x.clone(), weight.clone(), Some(bias.clone()));
            let gradients = (y.clone() * run.tensor(y.dims())).backward();
            run.keep(y);
            run.keep(bias.grad(&gradients).unwrap());
            [x, weight].iter().for_each(|leaf| run.keep(leaf.grad(&gradients).unwrap()));
        });
        assert!(only_kerf(&outcome), "{outcome:?}");
    }
}

#[test]
fn each_rank_runs_on_kerf_both_ways() {
    check([[2, 5, 21], [6, 5, 4]], 6, |x, w, b| module::conv1d(x, w, b, ConvOptions::new([3], [2], [2], 1)));
    check([[2, 3, 9, 8], [10, 3, 3, 2]], 10, |x, w, b| {
        module::conv2d(x, w, b, ConvOptions::new([2, 1], [1, 0], [1, 2], 1))
    });
    check([[1, 4, 3, 5, 4], [3, 4, 2, 3, 1]], 3, |x, w, b| {
        module::conv3d(x, w, b, ConvOptions::new([1, 2, 2], [1, 1, 0], [1; 3], 1))
    });
}

#[test]
fn so_do_groups_and_a_kernel_of_one_pixel() {
    check([[2, 16, 6, 6], [18, 8, 3, 3]], 18, |x, w, b| {
        module::conv2d(x, w, b, ConvOptions::new([1; 2], [1; 2], [1; 2], 2))
    });
    check([[2, 64, 5, 5], [64, 64, 1, 1]], 64, |x, w, b| {
        module::conv2d(x, w, b, ConvOptions::new([2; 2], [0; 2], [1; 2], 1))
    });
}

#[test]
fn so_do_groups_of_a_few_channels() {
    for (groups, inputs, outputs, stride) in
        [(32, 4, 4, 1), (6, 2, 3, 2), (16, 1, 2, 1), (7, 8, 8, 2), (9, 2, 2, 2), (5, 4, 4, 2)]
    {
        let shapes = [[2, groups * inputs, 7, 6], [groups * outputs, inputs, 3, 3]];
        check(shapes, groups * outputs, |x, w, b| {
            module::conv2d(x, w, b, ConvOptions::new([stride; 2], [1; 2], [1; 2], groups))
        });
    }
}

#[test]
fn a_nan_stays_in_its_own_group_in_each_direction() {
    compare(DType::F32, Tolerance::Exact, |run| {
        run.autodiff();
        let x = run.tensor([2, 32, 5, 5]).slice_fill(s![0, 5, 2, 2], f32::NAN).detach().require_grad();
        let weight = run.tensor([32, 4, 3, 3]).require_grad();
        let y = module::conv2d(x.clone(), weight.clone(), None, ConvOptions::new([1; 2], [0; 2], [1; 2], 8));
        let factors = run.tensor(y.dims()).slice_fill(s![1, 20, 1, 1], f32::NAN);
        let gradients = (y.clone() * factors).backward();
        run.keep(y);
        [x, weight].iter().for_each(|leaf| run.keep(leaf.grad(&gradients).unwrap()));
    });
}

/// On NVIDIA's GPUs the phases share a launch. With a kernel of one pixel, three of the four have no taps.
#[test]
fn so_does_each_phase_of_a_strided_gradient() {
    for (kernel, groups) in [(3, 1), (1, 1), (1, 2), (4, 1)] {
        check([[2, 64, 12, 11], [128, 64 / groups, kernel, kernel]], 128, |x, w, b| {
            module::conv2d(x, w, b, ConvOptions::new([2; 2], [(kernel - 1) / 2; 2], [1; 2], groups))
        });
    }
}

#[test]
fn so_do_transposed_convolutions_with_output_padding() {
    check([[2, 4, 7], [4, 3, 3]], 3, |x, w, b| {
        module::conv_transpose1d(x, w, b, ConvTransposeOptions::new([2], [1], [1], [1], 1))
    });
    check([[2, 5, 4, 3], [5, 6, 3, 4]], 6, |x, w, b| {
        module::conv_transpose2d(x, w, b, ConvTransposeOptions::new([2, 3], [1, 0], [1, 2], [1, 2], 1))
    });
    check([[1, 2, 2, 3, 2], [2, 3, 2, 2, 2]], 3, |x, w, b| {
        module::conv_transpose3d(x, w, b, ConvTransposeOptions::new([2; 3], [0; 3], [0; 3], [1; 3], 1))
    });
}

/// Burn swaps the batch and the channels for the weight's gradient. A skip connection's gradient is a slice of an image.
#[test]
fn a_decoder_with_channels_last_has_the_right_gradients() {
    for (stride, padding, kernel) in [(2, 1, 4), (2, 0, 2), (1, 1, 3), (3, 0, 2)] {
        compare(DType::F32, Tolerance::Exact, |run| {
            run.autodiff();
            let x = run.tensor([3, 5, 4, 8]).permute([0, 3, 1, 2]).detach().require_grad();
            let weight = run.tensor([8, 12, kernel, kernel]).require_grad();
            let options = ConvTransposeOptions::new([stride; 2], [padding; 2], [0, stride - 1], [1; 2], 1);
            let y = module::conv_transpose2d(x.clone(), weight.clone(), None, options);
            let skip = run.tensor(y.dims()).require_grad();
            let joined = Tensor::cat(vec![y, skip.clone()], 1);
            let z = same_size(joined, run.tensor([4, 24, 3, 3]), None);
            let gradients = (z.clone() * run.tensor(z.dims())).backward();
            [x, weight, skip].iter().for_each(|leaf| run.keep(leaf.grad(&gradients).unwrap()));
        });
    }
}

#[test]
fn a_sliced_input_and_a_broadcast_gradient_are_read_as_they_lie() {
    for (groups, kernel, summed) in [(1, 3, [2, 3]), (1, 1, [0, 1]), (8, 3, [1, 2])] {
        compare(DType::F32, Tolerance::Exact, |run| {
            run.autodiff();
            let x = run.tensor([3, 7, 8, 11]).require_grad();
            let weight = run.tensor([8, 8 / groups, kernel, kernel]).require_grad();
            let image = (x.clone() * 2.0).permute([0, 3, 1, 2]).slice([1..3, 1..9, 0..6, 1..8]);
            let options = ConvOptions::new([1, 2], [kernel / 2; 2], [1; 2], groups);
            let y = module::conv2d(image, weight.clone(), None, options);
            let y = y.sum_dim(summed[0]).sum_dim(summed[1]);
            let gradients = (y.clone() * run.tensor(y.dims())).backward();
            run.keep(y);
            [x, weight].iter().for_each(|leaf| run.keep(leaf.grad(&gradients).unwrap()));
        });
    }
}

fn same_size(x: Tensor<4>, weight: Tensor<4>, bias: Option<Tensor<1>>) -> Tensor<4> {
    module::conv2d(x, weight, bias, ConvOptions::new([1; 2], [1; 2], [1; 2], 1))
}

#[test]
fn a_residual_block_is_two_products_and_copies_only_its_weights() {
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        let x = run.tensor([2, 12, 12, 16]).permute([0, 3, 1, 2]);
        let [first, second] = [(); 2].map(|()| (run.tensor([16, 16, 3, 3]), Some(run.tensor([16]))));
        run.start();
        let hidden = relu(same_size(x.clone(), first.0, first.1));
        run.keep(relu(same_size(hidden, second.0, second.1) + x));
    });
    let count = |name: &str| outcome.launches.iter().filter(|kernel| kernel.contains(name)).count();
    assert_eq!(
        (count("pack"), outcome.launches.len() - count("pack") - count("reduce")),
        (2, 2),
        "{outcome:?}"
    );
}

#[test]
fn a_weight_that_is_used_again_is_not_copied_again() {
    let outcome = compare(DType::F32, Tolerance::Exact, |run| {
        let (x, weight) = (run.tensor([2, 12, 12, 16]).permute([0, 3, 1, 2]), run.tensor([16, 16, 3, 3]));
        for _ in 0..2 {
            run.start();
            run.read(same_size(x.clone(), weight.clone(), None).permute([0, 2, 3, 1]));
        }
        run.keep(weight);
    });
    assert!(
        outcome.launches.iter().all(|kernel| !["kerf_pack", "kerf_pointwise"].contains(kernel)),
        "{outcome:?}"
    );
}

#[test]
fn a_copy_of_a_weight_does_not_outlive_a_change_to_the_weight() {
    type Change = fn(Tensor<4>) -> Tensor<4>;
    let changes: [Change; 4] = [
        |weight| weight * -1.0,
        |weight| weight.slice_fill(s![1..3], 0.5),
        |weight| weight.swap_dims(0, 1),
        |weight| Tensor::from_data(weight.clone().flip([2]).into_data(), &weight.device()),
    ];
    compare(DType::F32, Tolerance::Exact, |run| {
        let (x, mut weight) = (run.tensor([1, 16, 6, 6]), run.tensor([16, 16, 3, 3]));
        for change in [changes; 2].concat() {
            run.start();
            run.read(same_size(x.clone(), weight.clone(), None));
            weight = change(weight);
        }
    });
}

/// Runs `between` after a convolution and before another, both ways. Their weights have one pixel, so that only an image
/// in another order would be packed.
fn keeps_channels_last(between: impl Fn(Tensor<4>, &Device) -> Tensor<4>, is_trained: bool) {
    let pointwise = |x, weight| module::conv2d(x, weight, None, ConvOptions::new([1; 2], [0; 2], [1; 2], 1));
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        run.autodiff();
        let x = run.tensor([2, 5, 6, 8]).permute([0, 3, 1, 2]);
        let first = run.tensor([24, 8, 1, 1]).require_grad();
        let hidden = between(pointwise(x, first.clone()), &run.device);
        let y = pointwise(hidden.clone(), run.tensor([8, hidden.dims()[1], 1, 1]));
        drop(hidden);
        if is_trained {
            let gradients = y.clone().square().sum().backward();
            run.keep(first.grad(&gradients).unwrap());
        }
        run.keep(y.inner());
    });
    assert!(!outcome.launches.iter().any(|kernel| kernel.contains("kerf_pack")), "{outcome:?}");
}

#[test]
fn any_cat_of_images_keeps_their_channels_last() {
    for axis in 0..4 {
        keeps_channels_last(|x, _| Tensor::cat(vec![x.clone(), x * 2.0], axis), false);
        keeps_channels_last(|x, _| Tensor::cat(vec![x.clone(), x.narrow(axis, 1, 1)], axis), false);
    }
    keeps_channels_last(|x, _| Tensor::cat(vec![x; 5], 1), true);
}

#[test]
fn so_does_group_norm_both_ways() {
    for groups in [1, 4, 24] {
        let norm = |x, device: &Device| {
            let norm = GroupNormConfig::new(groups, 24).init(device);
            relu(norm.forward(x))
        };
        keeps_channels_last(norm, true);
    }
}

/// The small groups are reduced over their pixels first, and their lines take narrower vectors.
#[test]
fn groups_of_any_size_are_reduced_rightly_with_channels_last() {
    for dtype in dtypes() {
        for channels in [2, 3, 4, 10, 12, 16, 20] {
            compare(dtype, Tolerance::Rounding, |run| {
                let image = run.tensor([2, 17, 16, 4 * channels]).permute([0, 3, 1, 2]);
                run.start();
                let groups = image.reshape([2, 4, 17 * 16 * channels]);
                run.keep(groups.clone().max_dim(2));
                run.keep((groups.clone() - groups.mean_dim(2)).reshape([2, 4 * channels, 17, 16]));
            });
        }
    }
}

#[test]
fn a_costly_function_of_the_channels_needs_no_launch_of_its_own() {
    let outcome = compare(*dtypes().last().unwrap(), Tolerance::Rounding, |run| {
        let (x, variances) = (run.tensor([1 << 14, 256]), run.tensor([1, 256]));
        run.start();
        run.keep(x / (variances.abs() + 0.5).sqrt());
    });
    assert_eq!(outcome.launches, ["kerf_pointwise"]);
}

#[test]
fn pooling_and_interpolation_keep_channels_last() {
    keeps_channels_last(|x, _| MaxPool2dConfig::new([2; 2]).init().forward(x), true);
    for mode in [InterpolateMode::Nearest, InterpolateMode::Bilinear] {
        let is_trained = matches!(mode, InterpolateMode::Nearest);
        keeps_channels_last(
            |x, _| module::interpolate(x, InterpolateOptions::new(mode.clone()).with_output_size([10, 12])),
            is_trained,
        );
    }
}

#[test]
fn a_patch_embedding_is_one_copy_and_one_product_in_each_direction() {
    let embed = |x, w, b| module::conv2d(x, w, b, ConvOptions::new([8; 2], [0; 2], [1; 2], 1));
    check([[2, 3, 24, 16], [20, 3, 8, 8]], 20, embed);
    let outcome = compare(DType::F32, Tolerance::Exact, |run| {
        run.autodiff();
        let (x, weight) =
            (run.tensor([2, 3, 24, 16]).require_grad(), run.tensor([20, 3, 8, 8]).require_grad());
        let factors = run.tensor([2, 3, 2, 20]).permute([0, 3, 1, 2]);
        run.start();
        let gradients = (embed(x.clone(), weight.clone(), None) * factors).backward();
        [x, weight].iter().for_each(|leaf| run.keep(leaf.grad(&gradients).unwrap()));
    });
    assert!(outcome.launches.len() <= 8, "{outcome:?}");
}

#[test]
fn a_depthwise_convolution_has_a_direct_kernel_with_an_epilogue() {
    let depthwise = |x, w, b| module::conv2d(x, w, b, ConvOptions::new([2; 2], [1; 2], [1; 2], 6));
    check([[2, 6, 9, 7], [6, 1, 3, 3]], 6, depthwise);
    let outcome = compare(DType::F32, Tolerance::Exact, |run| {
        let (x, weight, bias) = (run.tensor([2, 6, 9, 7]), run.tensor([6, 1, 3, 3]), run.tensor([6]));
        run.start();
        run.keep(relu(depthwise(x, weight, Some(bias))));
    });
    assert_eq!(
        outcome.launches.into_iter().filter(|&kernel| kernel != "kerf_pack").collect::<Vec<_>>(),
        ["kerf_depthwise"]
    );
}

#[test]
fn batch_norm_and_pooling_between_convolutions_give_the_right_gradients() {
    compare(DType::F32, Tolerance::Rounding, |run: &mut Run| {
        run.autodiff();
        let (x, norm) =
            (run.values([3, 3, 10, 10], rand::RngExt::random), BatchNormConfig::new(8).init(&run.device));
        let weights = [[8, 3, 3, 3], [8, 8, 3, 3]].map(|shape| run.tensor(shape).require_grad());
        let pool = MaxPool2dConfig::new([3; 2])
            .with_strides([2; 2])
            .with_padding(PaddingConfig2d::Explicit(1, 1, 1, 1));
        let x = pool.init().forward(relu(norm.forward(same_size(x, weights[0].clone(), None))));
        let y = relu(norm.forward(same_size(x.clone(), weights[1].clone(), None)) + x);
        let gradients = (y.clone() * run.tensor(y.dims())).backward();
        run.keep(y);
        weights.iter().for_each(|weight| run.keep(weight.grad(&gradients).unwrap()));
    });
}

/// Flex gives 1, 2, 3, 4 here, and so is no reference for a grouped, strided convolution along one axis.
#[test]
fn the_weights_gradient_of_a_grouped_strided_line() {
    let (_turn, device) = (crate::harness::take_turn(), crate::harness::device().autodiff());
    let (x, weight) = (
        Tensor::from_data([[[1.0, 2.0], [3.0, 4.0]]], &device),
        Tensor::ones([4, 1, 1], &device).require_grad(),
    );
    let gradients = module::conv1d(x, weight.clone(), None, ConvOptions::new([2], [0], [1], 2)).backward();
    assert_eq!(weight.grad(&gradients).unwrap().try_into_vec_as::<f32>().unwrap(), [1.0, 1.0, 3.0, 3.0]);
}
