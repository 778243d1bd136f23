//! The masks and the biases that exports, image models and Burn 0.23 write.

use super::{
    INTERPRETED, Mode, Outcome,
    written::{Form, HEADS, Heads, SCORES, products},
};
use crate::{
    harness::{Run, Tolerance, compare, dtypes},
    process,
};
use burn::{
    prelude::*,
    tensor::{
        DType,
        activation::{softmax, tanh},
    },
};

/// The first keys of the first sequence.
fn padding(run: &Run, keys: usize) -> Tensor<4, Bool> {
    Tensor::from_data(TensorData::new((0..12).map(|key| key < keys).collect(), [2, 1, 1, 6]), &run.device)
}

const FORMS: [(&str, Form); 9] = [
    ("masks with different fills", |run, [query, key, value]| {
        let scores = products(query, key).mask_fill(run.mask(SCORES), -1.0) + run.tensor([1, 4, 1, 6]);
        softmax(scores.mask_fill(run.mask([2, 1, 6, 6]), -2.0), 3).matmul(value)
    }),
    ("a division by a tensor of one element, as ONNX writes it", |run, [query, key, value]| {
        softmax(query.matmul(key.transpose()) / run.values([1; 4], |_| 4.0), 3).matmul(value)
    }),
    ("a factor for each head", |run, [query, key, value]| {
        softmax(run.tensor([1, 4, 1, 1]) * products(query, key), 3).matmul(value)
    }),
    ("a fill that is a tensor", |run, [query, key, value]| {
        let fill = run.values([1; 4], |_| -1e4).expand(SCORES);
        softmax(products(query, key).mask_where(padding(run, 2), fill), 3).matmul(value)
    }),
    ("a mask of the scores that stay", |run, [query, key, value]| {
        let (stays, fill) = (padding(run, 2).bool_not(), run.values([1; 4], |_| -1e4).expand(SCORES));
        softmax(fill.mask_where(stays, products(query, key)), 3).matmul(value)
    }),
    ("zeros for the NaN of a closed row", |run, [query, key, value]| {
        let weights = softmax(products(query, key).mask_fill(padding(run, 6), f32::NEG_INFINITY), 3);
        weights.clone().mask_fill(weights.is_nan(), 0.0).matmul(value)
    }),
    ("a mask before and after the softmax", |run, [query, key, value]| {
        let mask = padding(run, 6);
        softmax(products(query, key).mask_fill(mask.clone(), f32::NEG_INFINITY), 3)
            .mask_fill(mask, 0.0)
            .matmul(value)
    }),
    ("Burn 0.23's masking", |run, [query, key, value]| {
        let mask = padding(run, 6).bool_or(run.mask([2, 1, 6, 6]));
        let scores = products(query, key)
            .mask_fill(mask.clone(), f32::NEG_INFINITY)
            .mask_fill(mask.clone().all_dim(3), 0.0);
        softmax(scores, 3).mask_fill(mask, 0.0).matmul(value)
    }),
    ("a mask for each window of an image", |run, all| {
        let [query, key, value] = all.map(|x| x.reshape([4, 6, 2, 16]).swap_dims(1, 2));
        let by_image = products(query, key).reshape([2, 2, 2, 6, 6]) + run.tensor([1, 2, 1, 6, 6]) * 4.0;
        softmax(by_image.reshape([4, 2, 6, 6]), 3).matmul(value).reshape(HEADS)
    }),
];

/// Some rows have one key or none.
#[test]
fn their_forms_are_fused() {
    process::passes(&INTERPRETED, || {
        for (dtype, mode) in dtypes().into_iter().flat_map(|dtype| Mode::ALL.map(|mode| (dtype, mode))) {
            for (name, form) in FORMS {
                println!("{name}: {mode:?} in {dtype:?}");
                let outcome =
                    Outcome::of(|| _ = compare(dtype, Tolerance::Cancelling, mode.program([HEADS; 3], form)));
                assert_eq!(outcome, mode.fused(1));
            }
        }
    });
}

#[test]
fn a_bias_gets_its_gradient_however_it_is_broadcast() {
    process::passes(&INTERPRETED, || {
        for (axes, form) in (0..8).flat_map(|axes| (0..5).map(move |form| (axes, form))) {
            println!("axes {axes:03b}, form {form}");
            let bias = std::array::from_fn(|axis| if axes >> axis & 1 == 1 { 1 } else { SCORES[axis] });
            let mode = if (axes + form) % 3 == 0 { Mode::Reading } else { Mode::Training };
            let program = mode.program([HEADS, HEADS, HEADS, bias], |run, [query, key, value, bias]| {
                let (scores, mask) = (products(query, key), run.mask([2, 1, 6, 6]));
                let scores = match form {
                    0 => scores + bias,
                    1 => (tanh(scores) * 2.0 + bias).mask_fill(mask, -2.0),
                    2 => scores.mask_fill(mask, -2.0) + bias,
                    3 => scores + bias + run.tensor([2, 1, 1, 6]),
                    _ => ((scores + bias).reshape([2, 2, 2, 6, 6]) + run.tensor([1, 2, 1, 6, 6]))
                        .reshape(SCORES),
                };
                softmax(scores, 3).matmul(value)
            });
            assert_eq!(Outcome::of_program(DType::F32, program), Mode::Training.fused(1));
        }
    });
}

#[test]
fn a_row_with_a_nan_gets_zeros_where_the_program_clears_it() {
    process::passes(&INTERPRETED, || {
        let form = |_: &mut Run, [query, key, value]: [Heads; 3]| {
            let weights = softmax(products(query.slice_fill(s![0, 1, 2, 3], f32::NAN), key), 3);
            weights.clone().mask_fill(weights.is_nan(), 0.0).matmul(value)
        };
        assert_eq!(
            Outcome::of_program(DType::F32, Mode::Inference.program([HEADS; 3], form)),
            Mode::Inference.fused(1)
        );
    });
}

#[test]
fn so_it_does_on_the_device_with_a_mask_for_each_window() {
    for dtype in dtypes() {
        let heads = [6, 3, 49, 32];
        let program = Mode::Training.program(
            [heads, heads, heads, [1, 3, 49, 49]],
            |run, [query, key, value, bias]| {
                let by_image =
                    (products(query, key) + bias).reshape([3, 2, 3, 49, 49]) + run.tensor([1, 2, 1, 49, 49]);
                softmax(by_image.reshape([6, 3, 49, 49]), 3).matmul(value)
            },
        );
        assert_eq!(
            Outcome::of(|| _ = compare(dtype, Tolerance::Cancelling, program)),
            Mode::Training.fused(1)
        );
    }
}
