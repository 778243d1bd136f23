//! Each promised fusion, written in plain Burn: its values and its launches.

use crate::{
    harness::{Outcome, Run, Tolerance, all_dtypes, compare, device, dtypes, take_turn},
    process::computed_without,
};
use burn::{
    nn::SwiGlu,
    prelude::*,
    tensor::{DType, FloatDType, activation::*},
};

type Activation<const D: usize> = (&'static str, fn(Tensor<D>) -> Tensor<D>);

fn activations<const D: usize>() -> [Activation<D>; 8] {
    [
        ("identity", |x| x),
        ("relu", relu),
        ("leaky_relu", |x| leaky_relu(x, 0.125)),
        ("gelu", gelu_as_on_gpus),
        ("gelu_approximate", gelu_approximate),
        ("sigmoid", sigmoid),
        ("silu", silu),
        ("tanh", tanh),
    ]
}

/// GELU. On GPUs Burn takes the derivative of its tanh form, so Flex is made to do the same.
fn gelu_as_on_gpus<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    if x.is_autodiff() && x.device().without_autodiff() == Device::flex() {
        let approximate = gelu_approximate(x.clone());
        return gelu(x).detach() + (approximate.clone() - approximate.detach());
    }
    gelu(x)
}

/// Checks in each type that `program` launches so many of Kerf's kernels and nothing else.
#[track_caller]
pub fn assert_launches(name: &str, kernels: usize, program: impl Fn(&mut Run)) {
    for dtype in dtypes() {
        let Outcome { launches, .. } = compare(dtype, Tolerance::Rounding, &program);
        let only_kerf = launches.iter().all(|kernel| kernel.starts_with("kerf_"));
        assert!(only_kerf && launches.len() == kernels, "{name} in {dtype:?} launched {launches:#?}");
    }
}

fn activated_linear<const D: usize>(shape: [usize; D], autodiff: bool) {
    for (name, activation) in activations() {
        assert_launches(&format!("{name} on {shape:?}"), 1, |run| {
            if autodiff {
                run.autodiff();
            }
            let (x, linear) = (run.tensor(shape), run.linear(16, 24));
            run.start();
            run.keep(activation(linear.forward(x)));
        });
    }
}

#[test]
fn linear_with_each_activation_at_rank_2() {
    activated_linear([20, 16], false);
}

/// Burn keeps the batch at some lengths, and reshapes around the matmul at others.
#[test]
fn linear_with_each_activation_at_rank_3() {
    for length in [1, 7, 64] {
        activated_linear([3, length, 16], false);
    }
}

#[test]
fn linear_with_each_activation_under_autodiff() {
    activated_linear([20, 16], true);
    activated_linear([3, 7, 16], true);
}

#[test]
fn residual_add_and_scale() {
    for length in [7, 64] {
        assert_launches("residual", 1, |run| {
            let (x, linear) = (run.tensor([3, length, 16]), run.linear(16, 16));
            run.start();
            run.keep(x.clone() + linear.forward(x) * 0.25);
        });
    }
}

#[test]
fn cast() {
    assert_launches("cast", 1, |run| {
        let (x, linear) = (run.tensor([20, 16]), run.linear(16, 24));
        run.start();
        run.keep(linear.forward(x).cast(FloatDType::F16));
    });
}

/// Kerf pads such rows to 16 bytes, and Burn's kernels and the next GEMM must read them so.
#[test]
fn rows_of_an_odd_length_in_every_type() {
    for dtype in all_dtypes() {
        compare(dtype, Tolerance::Exact, |run| {
            let (x, first, second) = (run.tensor([3, 5, 7]), run.linear(7, 9), run.tensor([1, 9, 5]).round());
            let padded = first.forward(x.round());
            run.keep(padded.clone().matmul(second));
            run.keep(padded.clone().flip([2]) * 2.0 + padded.clone());
            run.keep(padded.clone().reshape([15 * 9]));
            run.keep(padded.sum_dim(1));
        });
    }
}

#[test]
fn attention_scale_and_mask() {
    assert_launches("scores", 1, |run| {
        let (query, key, mask) = (run.tensor([2, 12, 32]), run.tensor([2, 12, 32]), run.mask([2, 12, 12]));
        run.start();
        let heads = |x: Tensor<3>| x.reshape([2, 12, 2, 16]).swap_dims(1, 2);
        let scores = heads(query).matmul(heads(key).transpose()).div_scalar(4.0);
        run.keep(scores.mask_fill(mask.reshape([2, 1, 12, 12]), f32::NEG_INFINITY));
    });
}

#[test]
fn attention_heads_are_merged_without_a_copy() {
    assert_launches("context", 1, |run| {
        let (weights, value) = (run.tensor([2, 3, 12, 16]), run.tensor([2, 3, 16, 8]));
        run.start();
        run.keep(weights.matmul(value).swap_dims(1, 2).reshape([2, 12, 24]));
    });
}

#[test]
fn any_view_of_a_product_is_strides() {
    type Merge = fn(Tensor<4>, Tensor<4>) -> Tensor<4>;
    let merges: [(_, Merge); 3] = [
        ("permute", |weights, value| weights.matmul(value).permute([0, 2, 1, 3])),
        ("movedim", |weights, value| weights.matmul(value).movedim(1, 2)),
        ("einsum", |weights, value| burn::tensor::einsum!("bhqk,bhkd->bqhd", weights, value)),
    ];
    for (name, merge) in merges {
        assert_launches(name, 1, |run| {
            let (weights, value) = (run.tensor([2, 3, 12, 16]), run.tensor([2, 3, 16, 8]));
            run.start();
            run.keep(relu(merge(weights, value)).reshape([2, 12, 24]));
        });
    }
}

#[test]
fn swiglu() {
    assert_launches("swiglu", 2, |run| {
        let x = run.tensor([3, 7, 16]);
        let layer = SwiGlu { linear_inner: run.linear(16, 24), linear_outer: run.linear(16, 24) };
        run.start();
        run.keep(layer.forward(x));
    });
}

#[test]
fn another_chain_with_any_constants() {
    for (scale, limit) in [(0.3, 2.0), (-1.7, 0.5)] {
        assert_launches("chain", 1, |run| {
            let (a, b, column) = (run.tensor([20, 16]), run.tensor([16, 24]), run.tensor([20, 1]));
            run.start();
            let x = (a.matmul(b) * scale - column).clamp(-limit, limit);
            let positive = (x.clone().abs() + 0.5).powf_scalar(1.5).sqrt().log();
            run.keep(positive.mask_where(x.clone().greater_elem(0.0), x.square().neg().exp()));
        });
    }
}

/// Starts the backward pass at `output` with a given gradient, and launches nothing to do so.
fn backward_from<const D: usize>(run: &mut Run, output: Tensor<D>) -> burn::tensor::Gradients {
    let gradient = run.tensor(output.dims());
    let loss = output * gradient;
    run.start();
    loss.backward()
}

/// The launches of a backward pass that are not Kerf's. Its seed takes the same ones in every program.
fn other_launches(outcome: &Outcome) -> usize {
    outcome.launches.iter().filter(|kernel| !kernel.starts_with("kerf_")).count()
}

fn two_layers(dtype: DType, activation: fn(Tensor<3>) -> Tensor<3>, length: usize) -> Outcome {
    compare(dtype, Tolerance::Rounding, |run| {
        run.autodiff();
        let x = run.tensor([2, length, 16]).require_grad();
        let [first, second] = [(); 2].map(|()| run.tensor([16, 16]).require_grad());
        let linear = |x, weight: &Tensor<2>| burn::tensor::module::linear(x, weight.clone(), None);
        let gradients = backward_from(run, linear(activation(linear(x.clone(), &first)), &second));
        run.keep(x.grad(&gradients).unwrap());
        run.keep(first.grad(&gradients).unwrap());
        run.keep(second.grad(&gradients).unwrap());
    })
}

#[test]
fn activation_derivative_joins_the_input_gradient() {
    for dtype in dtypes() {
        for length in [7, 64] {
            let plain = two_layers(dtype, |x| x, length);
            for (name, activation) in activations() {
                let outcome = two_layers(dtype, activation, length);
                assert_eq!(outcome.matmuls, 6);
                assert!(
                    outcome.launches.len() == plain.launches.len() && other_launches(&outcome) <= 1,
                    "{name} at length {length} launched {:#?}",
                    outcome.launches
                );
            }
        }
    }
}

#[test]
fn gradients_accumulate_inside_the_gemm() {
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Rounding, |run| {
            run.autodiff();
            let x = run.tensor([20, 16]).require_grad();
            let [first, second, third] = [(); 3].map(|()| x.clone().matmul(run.tensor([16, 16])));
            let gradients = backward_from(run, first + second + third);
            run.keep(x.grad(&gradients).unwrap());
        });
        assert!(outcome.launches.len() <= 4 && other_launches(&outcome) <= 1, "{outcome:#?}");
    }
}

#[test]
fn batched_weight_gradient_is_one_gemm() {
    assert_launches("weight gradient", 1, |run| {
        let (x, gradient) = (run.tensor([4, 4, 24]), run.tensor([4, 4, 32]));
        run.start();
        run.keep(x.transpose().matmul(gradient).sum_dim(0).reshape([24, 32]));
    });
    for dtype in dtypes() {
        let outcome = compare(dtype, Tolerance::Rounding, |run| {
            run.autodiff();
            let (x, weight) = (run.tensor([4, 64, 24]), run.tensor([1, 24, 32]).require_grad());
            let gradients = backward_from(run, x.matmul(weight.clone()));
            run.keep(weight.grad(&gradients).unwrap());
        });
        assert!(other_launches(&outcome) <= 1, "{outcome:#?}");
    }
}

#[test]
fn a_bias_gradient_after_a_gemm_runs_on_kerf() {
    for (dtype, length) in dtypes().into_iter().flat_map(|dtype| [(dtype, 7), (dtype, 64)]) {
        let outcome = compare(dtype, Tolerance::Rounding, |run| {
            run.autodiff();
            let (x, linear, weight) =
                (run.tensor([3, length, 16]), run.linear(16, 24), run.tensor([1, 24, 8]));
            let gradients = backward_from(run, linear.forward(x).matmul(weight));
            run.keep(linear.bias.unwrap().grad(&gradients).unwrap());
            run.keep(linear.weight.grad(&gradients).unwrap());
        });
        assert!(other_launches(&outcome) <= 1, "at length {length}: {outcome:#?}");
    }
}

#[test]
fn an_unsupported_operation_ends_the_epilogue() {
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        let (a, b) = (run.tensor([20, 16]), run.tensor([16, 24]));
        run.start();
        run.keep((a.matmul(b) + 1.0) % 4.0 * 2.0 + 3.0);
    });
    // On CUDA, Kerf expects Burn to pad the rows of its result. Burn works in place here, so a copy pads them.
    let launches = 3 + usize::from(crate::harness::has_cuda());
    assert_eq!((outcome.fused_ops, outcome.launches.len()), (1, launches), "{outcome:#?}");
}

/// Burn's backends differ here, so the reference is Burn's own kernel on the same device.
#[test]
fn nan_and_infinity_behave_as_in_burn() {
    let _turn = take_turn();
    let special = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 100.0, -100.0, 1.0];
    let cases = || dtypes().into_iter().flat_map(|dtype| activations().map(|activation| (dtype, activation)));
    let compute = |(dtype, (_, activation)): (DType, Activation<2>), has_matmul: bool| {
        let options = (&device(), dtype);
        let (zeros, bias) =
            (Tensor::<2>::from_data([[0.0; 8]; 8], options), Tensor::from_data([special], options));
        let product = if has_matmul { zeros.clone().matmul(zeros) } else { zeros };
        activation(product + bias).try_into_vec_as::<f32>().unwrap()
    };
    // Stock Burn would tune the matmul.
    let on_stock = computed_without("KERF_MATMUL", || cases().map(|case| compute(case, false)).collect());
    for (case, expected) in cases().zip(on_stock) {
        let (before, found) = (burn_kerf::report(), compute(case, true));
        assert!(burn_kerf::report().fused_ops > before.fused_ops);
        let agree = |(a, b): (&f32, &f32)| a == b || (a - b).abs() < 0.01 || (a.is_nan() && b.is_nan());
        assert!(
            found.iter().zip(&expected).all(agree),
            "{} in {:?}: {found:?}, not {expected:?}",
            case.1.0,
            case.0
        );
    }
}
