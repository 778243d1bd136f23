//! Burn's quantized tensors in matmuls. The reference is the product with what Burn's own kernel dequantizes.

use crate::harness::{Outcome, Run, Tolerance, agree, device, dtypes, execute_on_kerf, take_turn};
use burn::{
    module::Param,
    nn::Linear,
    prelude::*,
    tensor::{
        DType,
        activation::relu,
        quantization::{QuantScheme, QuantStore, QuantValue, ScaleDtype},
    },
};
use rand::RngExt;

const SHAPE: [usize; 2] = [192, 96];

/// Gives `program` a quantized weight, and then the same as plain floats. Returns what Kerf did with the first.
fn check(dtype: DType, scheme: QuantScheme, program: impl Fn(&mut Run, Tensor<2>)) -> Outcome {
    let _turn = take_turn();
    let [(found, outcome), (expected, _)] = [false, true].map(|as_floats| {
        execute_on_kerf(dtype, |run| {
            let mut weight =
                run.values(SHAPE, |random| random.random_range(-1.0..1.0)).quantize_dynamic(&scheme);
            if as_floats {
                weight = weight.dequantize().cast(dtype);
            }
            run.start();
            program(run, weight);
        })
    });
    assert!(outcome.matmuls > 0 && found.len() == expected.len());
    for (found, expected) in found.iter().zip(&expected) {
        let allowed = Tolerance::Rounding.allowed(dtype, &expected.1);
        assert_eq!(found.0, expected.0);
        for (&found, &expected) in found.1.iter().zip(&expected.1) {
            assert!(
                agree(found, expected, allowed(expected)),
                "{found} is not {expected} under {scheme:?} in {dtype:?}"
            );
        }
    }
    outcome
}

/// The launches, without those that add up split tiles.
fn products(outcome: &Outcome) -> Vec<&str> {
    outcome.launches.iter().copied().filter(|&kernel| kernel != "kerf_reduce").collect()
}

#[track_caller]
fn assert_dequantized_in_the_loop(outcome: &Outcome) {
    let is_one = matches!(products(outcome)[..], ["kerf_vector" | "kerf_quantized" | "kerf_mixed_input"]);
    assert!(is_one, "{outcome:?}");
}

fn int4() -> QuantScheme {
    QuantScheme::default().with_value(QuantValue::Q4S).per_block([32], ScaleDtype::F32)
}

fn layer(run: &mut Run, weight: Tensor<2>, shape: [usize; 3]) {
    let (x, bias) = (run.tensor(shape), run.tensor([SHAPE[1]]));
    let linear = Linear { weight: Param::from_tensor(weight), bias: Some(Param::from_tensor(bias)) };
    run.keep(relu(linear.forward(x)));
}

#[test]
fn a_layer_of_int8_or_int4_is_one_kernel_with_its_epilogue() {
    let along_k = int4().with_store(QuantStore::PackedU32(1)).per_block([64, 8], ScaleDtype::F32);
    let squares = QuantScheme::default().with_value(QuantValue::Q8S).per_block([16, 16], ScaleDtype::F32);
    for scheme in [QuantScheme::default(), int4(), along_k, squares] {
        for dtype in dtypes() {
            assert_dequantized_in_the_loop(&check(dtype, scheme, |run, weight| {
                layer(run, weight, [1, 2, SHAPE[0]])
            }));
        }
    }
    assert_dequantized_in_the_loop(&check(DType::F32, int4(), |run, weight| {
        layer(run, weight, [2, 1, SHAPE[0]])
    }));
}

#[test]
fn so_is_one_of_fp8() {
    for value in [QuantValue::E4M3, QuantValue::E5M2] {
        assert_dequantized_in_the_loop(&check(DType::F32, int4().with_value(value), |run, weight| {
            layer(run, weight, [1, 2, SHAPE[0]])
        }));
    }
}

#[test]
fn so_is_a_product_with_its_floats_or_its_transpose() {
    type View = fn(Tensor<2>) -> Tensor<2>;
    let programs: [(usize, View); 3] =
        [(0, Tensor::dequantize), (1, Tensor::transpose), (1, |weight| weight.dequantize().transpose())];
    for (axis, view) in programs {
        assert_dequantized_in_the_loop(&check(DType::F32, int4(), |run, weight| {
            let x = run.tensor([1, SHAPE[axis]]);
            run.keep(x.matmul(view(weight)));
        }));
    }
}

#[test]
fn many_rows_and_floats_that_are_kept_are_right_too() {
    let outcome = check(DType::F32, int4(), |run, weight| layer(run, weight, [3, 70, SHAPE[0]]));
    assert_eq!(products(&outcome)[0], "kerf_dequantize");
    check(DType::F32, int4(), |run, weight| {
        let (x, floats) = (run.tensor([2, SHAPE[0]]), weight.dequantize());
        run.keep(x.matmul(floats.clone()));
        run.keep(floats);
    });
}

#[test]
fn a_frozen_weight_passes_the_gradient_back() {
    check(DType::F32, int4(), |run, weight| {
        run.autodiff();
        let x = run.tensor([3, SHAPE[0]]).require_grad();
        let y = x.clone().matmul(Tensor::from_inner(weight.dequantize()));
        run.keep(x.grad(&y.square().sum().backward()).unwrap());
    });
}

#[test]
fn other_schemes_and_a_quantized_left_operand_are_dequantized_first() {
    let mut schemes = vec![
        int4().with_value(QuantValue::Q2S),
        int4().per_block([32], ScaleDtype::F16).per_tensor(ScaleDtype::F32),
    ];
    if device().supports_dtype(DType::I8) {
        schemes.push(QuantScheme::default().with_store(QuantStore::Native));
    }
    for scheme in schemes {
        check(DType::F32, scheme, |run, weight| layer(run, weight, [1, 2, SHAPE[0]]));
    }
    check(DType::F32, int4(), |run, weight| {
        let x = run.tensor([SHAPE[1], 5]);
        run.keep(weight.clone().matmul(x));
        run.keep(weight.clone().matmul(weight.transpose()));
    });
}

/// Burn's kernel packs along the last axis whatever the scheme says, and leaves most scales unwritten.
#[test]
fn weights_that_are_packed_along_k_keep_their_values_through_a_slice() {
    let along_k = int4().with_store(QuantStore::PackedU32(1)).per_block([32, 8], ScaleDtype::F32);
    type Cut = fn(Tensor<2>) -> Tensor<2>;
    let cuts: [Cut; 4] = [
        |weight| weight,
        |weight| weight.narrow(0, 32, 32),
        |weight| weight.narrow(1, 8, 64),
        |weight| {
            let rows = Tensor::arange(0..32, &weight.device()) + 32;
            weight.select(0, rows)
        },
    ];
    for (dtype, cut) in dtypes().into_iter().flat_map(|dtype| cuts.map(|cut| (dtype, cut))) {
        crate::harness::compare(dtype, Tolerance::Exact, |run| {
            // Each block has -7 and 7, so it is quantized exactly, and so is any run of whole blocks.
            let mut next = (0..).map(|index| (index * 4 + index / 96) % 15 - 7);
            let floats = run.values([64, 96], |_| next.next().unwrap() as f32 / 4.0);
            let is_kerfs = run.device != Device::flex();
            let quantized = if is_kerfs { floats.quantize_dynamic(&along_k) } else { floats };
            for rows in [1, 3, 70] {
                let weight = cut(quantized.clone());
                let x = run.tensor([rows, weight.dims()[0]]);
                if rows == 3 {
                    run.start();
                }
                run.keep(x.matmul(weight));
            }
        });
    }
}
