//! Mixed precision. Each test runs in a process of its own, where f16 stands in for bf16 if the device lacks that.

use crate::{
    harness::{Run, Values, agree, client, device, execute, execute_on_kerf, has_cuda, take_turn},
    model::Trainer,
    process::passes,
};
use burn::{
    nn::LayerNormConfig,
    optim::AdamWConfig,
    prelude::*,
    tensor::{
        DType,
        activation::{gelu, log_softmax, relu, softmax},
        module::{conv_transpose2d, conv2d, linear},
        ops::{ConvOptions, ConvTransposeOptions},
    },
};
use cubecl::MemoryScope;
use rand::RngExt;
use std::cell::Cell;

fn narrow() -> DType {
    if has_cuda() { DType::BF16 } else { DType::F16 }
}

/// Half a unit in the last place of the narrow type.
fn rounding() -> f32 {
    if has_cuda() { 1.0 / 256.0 } else { 1.0 / 2048.0 }
}

fn mixed(body: impl FnOnce()) {
    passes(&[("KERF_F32", "bf16")], || {
        _ = kerf_fusion::MIXED_TYPE.set(kerf_gemm::DType::F16);
        let _turn = take_turn();
        body();
    });
}

/// Numbers with all the bits of an f32.
fn real<const D: usize>(run: &mut Run, shape: [usize; D]) -> Tensor<D> {
    run.values(shape, |random| random.random_range(-1.0..1.0))
}

fn rounded<const D: usize>(x: Tensor<D>) -> Tensor<D> {
    x.cast(narrow()).cast(DType::F32)
}

fn is_narrow(values: &Values) -> bool {
    TensorData::from(&values.1[..]).convert_dtype(narrow()).iter::<f32>().eq(values.1.iter().copied())
}

/// No element differs by more than `share` of the largest of its tensor.
fn assert_near(found: &[Values], expected: &[Values], share: f32) {
    assert_eq!(found.len(), expected.len());
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        let largest = expected.1.iter().fold(0.0, |largest: f32, x| largest.max(x.abs()));
        assert!(found.0 == expected.0 && largest > 0.0, "result {number}");
        for (&found, &expected) in found.1.iter().zip(&expected.1) {
            assert!(agree(found, expected, share * largest), "result {number} has {found}, not {expected}");
        }
    }
}

/// `product` gives a narrow result and a narrow gradient of its input, and its weight's gradient has the bits of an f32.
/// All are those of the rounded operands.
fn check<const D: usize, const W: usize>(
    shapes: ([usize; D], [usize; W]),
    product: impl Fn(Tensor<D>, Tensor<W>) -> Tensor<D>,
) {
    let program = |run: &mut Run, is_reference: bool| {
        run.autodiff();
        let (x, weight) = (real(run, shapes.0), real(run, shapes.1));
        let (x, weight) = if is_reference { (rounded(x), rounded(weight)) } else { (x, weight) };
        let (x, weight) = (x.detach().require_grad(), weight.detach().require_grad());
        let y = product(x.clone(), weight.clone());
        let gradient = real(run, y.dims());
        let gradients = (y.clone() * if is_reference { rounded(gradient) } else { gradient }).backward();
        assert_eq!(y.dtype(), DType::F32);
        run.keep(y.inner());
        run.keep(x.grad(&gradients).unwrap());
        run.keep(weight.grad(&gradients).unwrap());
    };
    let (found, outcome) = execute_on_kerf(DType::F32, |run| program(run, false));
    let (expected, _) = execute(Device::flex(), DType::F32, |run| program(run, true));
    assert_eq!((found.iter().map(is_narrow).collect(), outcome.left_to_burn), (vec![true, true, false], 0));
    assert_near(&found[..2], &expected[..2], 1.01 * rounding());
    assert_near(&found[2..], &expected[2..], 1e-5);
}

#[test]
fn products_round_their_operands_and_all_results_but_a_weights_gradient() {
    mixed(|| {
        for rows in [1, 24] {
            check(([rows, 40], [40, 19]), |x, weight| linear(x, weight, None));
        }
        check(([3, 10, 16], [16, 24]), |x, weight| linear(x, weight, None));
        check(([24, 40], [19, 40]), |x, table| x.matmul(table.transpose()));
        for (weight, stride, groups) in [([16, 8, 3, 3], 1, 1), ([8, 1, 3, 3], 1, 8), ([8, 4, 3, 3], 2, 2)] {
            let options = ConvOptions::new([stride; 2], [1; 2], [1; 2], groups);
            check(([2, 8, 9, 9], weight), |x, weight| conv2d(x, weight, None, options.clone()));
        }
        let options = ConvTransposeOptions::new([2; 2], [0; 2], [0; 2], [1; 2], 1);
        check(([2, 8, 5, 5], [8, 8, 2, 2]), |x, weight| conv_transpose2d(x, weight, None, options.clone()));
    });
}

#[test]
fn all_else_keeps_the_bits_of_an_f32() {
    mixed(|| {
        let program = |run: &mut Run| {
            let (x, weight) = (real(run, [24, 40]), real(run, [40, 40]));
            let _product = x.clone().matmul(weight.clone());
            run.keep(x.clone().sum_dim(0));
            run.keep(softmax(x, 1));
            run.keep(weight * 0.999);
        };
        let (expected, _) = execute(Device::flex(), DType::F32, program);
        assert_near(&execute_on_kerf(DType::F32, program).0, &expected, 1e-6);
    });
}

/// A block of a transformer and a loss, with its gradients. A window ends at cut number `end`.
fn block(run: &mut Run, end: usize) {
    run.autodiff();
    let (x, bias) = (real(run, [2, 12, 16]).require_grad(), real(run, [16]).require_grad());
    let weights = [(); 5].map(|()| (real(run, [16, 16]) / 4.0).detach().require_grad());
    let (device, mut cuts) = (run.device.clone(), 0..);
    let mut cut = |x: Tensor<3>| {
        if cuts.next() == Some(end) {
            device.sync().unwrap();
        }
        x
    };
    let project = |x: &Tensor<3>, number: usize| x.clone().matmul(weights[number].clone().unsqueeze());
    let keys = cut(project(&x, 0));
    let keys = cut(keys.transpose());
    let context = cut(softmax(project(&x, 1).matmul(keys) / 4.0, 2).matmul(project(&x, 2)));
    let projected = cut(project(&(context + x.clone()), 3));
    let biased = cut(projected + bias.clone().unsqueeze());
    let hidden = cut(gelu(biased.clone()) + relu(biased));
    let logits = cut(project(&hidden, 4) + bias.clone().unsqueeze());
    let gradients = cut(log_softmax(logits.clone(), 2).square()).mean().backward();
    run.keep(logits.inner());
    run.keep(x.grad(&gradients).unwrap());
    run.keep(bias.grad(&gradients).unwrap());
    weights.iter().for_each(|weight| run.keep(weight.grad(&gradients).unwrap()));
}

#[test]
fn a_value_is_the_same_wherever_a_window_ends() {
    mixed(|| {
        let (whole, _) = execute_on_kerf(DType::F32, |run| block(run, usize::MAX));
        let (exact, _) = execute(Device::flex(), DType::F32, |run| block(run, usize::MAX));
        assert_near(&whole, &exact, 16.0 * rounding());
        for end in 0..8 {
            assert_near(&execute_on_kerf(DType::F32, |run| block(run, end)).0, &whole, 1e-6);
        }
        assert!(burn_kerf::report().stored_attention.is_empty(), "{}", burn_kerf::report());
    });
}

#[test]
fn training_with_burns_own_optimizer_follows_f32() {
    let losses = || {
        let _turn = take_turn();
        let mut trainer = Trainer::new(&device().autodiff(), 2, AdamWConfig::new().init());
        Vec::from_iter((0..20).map(|_| trainer.step().into_scalar::<f32>()))
    };
    let printed = passes(&[("KERF_F32", "bf16")], || {
        _ = kerf_fusion::MIXED_TYPE.set(kerf_gemm::DType::F16);
        println!("\nlosses {}", serde_json::to_string(&losses()).unwrap());
    });
    let line = printed.lines().find_map(|line| line.strip_prefix("losses ")).unwrap();
    let (found, expected): (Vec<f32>, _) = (serde_json::from_str(line).unwrap(), losses());
    assert!(found != expected && expected[19] < 0.5 * expected[0], "{expected:?}");
    assert_near(&[(vec![20], found)], &[(vec![20], expected)], 0.01);
}

#[test]
fn a_device_without_bf16_stays_in_f32_and_says_so() {
    passes(&[("KERF_F32", "bf16"), ("KERF_FORCE", "1")], || {
        burn_kerf::install().unwrap();
        let x = Tensor::<2>::full([4, 4], 1.0 + 1.0 / 4096.0, &crate::harness::wgpu());
        assert_eq!(x.clone().matmul(x.ones_like()).max().into_scalar::<f32>(), 4.0 + 1.0 / 1024.0);
        assert!(burn_kerf::report().notes.iter().any(|note| note.contains("mixed precision needs")));
    });
}

/// Layers of a transformer whose weights are made on first use, each of which ends a window.
fn first_step(run: &mut Run, reads_hidden: bool) -> u64 {
    run.autodiff();
    let (x, device) = (real(run, [4, TOKENS, WIDTH]).require_grad(), run.device.clone());
    let in_use = || client().memory_report(MemoryScope::Device).usage().bytes_in_use;
    let weights = [(); 6].map(|()| (real(run, [WIDTH, WIDTH]) / 16.0).detach().require_grad());
    let norm = LayerNormConfig::new(WIDTH).init(&device);
    burn_kerf::materialize(&norm);
    device.sync().unwrap();
    let before = in_use();
    let project = |x: Tensor<3>, number: usize| {
        device.sync().unwrap();
        linear(x, weights[number].clone(), None)
    };
    let mut y = x.clone();
    for layer in 0..3 {
        let hidden = gelu(project(norm.forward(y.clone()), 2 * layer));
        if reads_hidden {
            run.read(hidden.clone().inner());
        }
        y = project(hidden, 2 * layer + 1) + y;
    }
    // Attention's operands are then views of a lazy tensor.
    let normed = norm.forward(y);
    device.sync().unwrap();
    let heads = normed.reshape([4, TOKENS, 8, WIDTH / 8]).swap_dims(1, 2);
    let loss =
        softmax(heads.clone().matmul(heads.clone().transpose()) / 64.0, 3).matmul(heads).square().sum()
            / 16.0;
    run.read(loss.clone().inner());
    let held = in_use().saturating_sub(before);
    let gradients = loss.backward();
    run.keep(x.grad(&gradients).unwrap());
    weights.iter().for_each(|weight| run.keep(weight.grad(&gradients).unwrap()));
    held
}

const TOKENS: usize = 96;
const WIDTH: usize = 320;

#[test]
fn a_split_step_stores_no_operand_in_f32() {
    mixed(|| {
        for reads_hidden in [false, true] {
            let held = Cell::new(0);
            let (found, _) = execute_on_kerf(DType::F32, |run| held.set(first_step(run, reads_hidden)));
            let (exact, _) = execute(Device::flex(), DType::F32, |run| _ = first_step(run, reads_hidden));
            assert_near(&found, &exact, 16.0 * rounding());
            let tensors = held.get() as f64 / (4 * TOKENS * WIDTH * size_of::<f32>()) as f64;
            assert!(reads_hidden || tensors < 12.0, "{tensors:.1} tensors are held");
        }
        assert_eq!(burn_kerf::report().stored_attention, []);
    });
}
