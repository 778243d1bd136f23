//! Every pair of the options that the guide lists, with gradients, on the device's kernels.

use super::{Mode, Outcome};
use crate::harness::{Run, Tolerance, compare, device, dtypes};
use burn::{
    prelude::*,
    tensor::{DType, Distribution, activation::*},
};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::collections::HashSet;

type Heads = Tensor<4>;

const SCORES: [usize; 4] = [2, 4, 7, 10];

/// How many choices each option has. [`attention`] says what they are.
const CHOICES: [usize; 10] = [4, 3, 2, 4, 3, 5, 2, 2, 3, 2];
type Case = [usize; CHOICES.len()];

fn pairs(case: Case) -> impl Iterator<Item = [usize; 4]> {
    (0..case.len())
        .flat_map(move |first| (0..first).map(move |second| [first, case[first], second, case[second]]))
}

/// Cases that have every two choices of any two options between them.
fn covering_cases() -> Vec<Case> {
    let all: usize =
        (0..CHOICES.len()).map(|first| CHOICES[first] * CHOICES[..first].iter().sum::<usize>()).sum();
    let (mut random, mut covered, mut cases) = (StdRng::seed_from_u64(0), HashSet::new(), Vec::new());
    while covered.len() < all {
        let candidates = (0..200).map(|_| CHOICES.map(|count| random.random_range(0..count)));
        let best = candidates
            .max_by_key(|&case| pairs(case).filter(|pair| !covered.contains(pair)).count())
            .unwrap();
        covered.extend(pairs(best));
        cases.push(best);
    }
    cases
}

/// Flex has another generator, so it is given the device's mask.
fn dropout_mask(run: &Run) -> Heads {
    let draw = |device: &Device, dtype| {
        device.seed(3);
        Heads::random(SCORES, Distribution::Bernoulli(0.75), (device, dtype))
    };
    if run.device.clone().inner() == Device::flex() {
        Heads::from_data(draw(&device(), DType::F32).into_data(), &run.device)
    } else {
        draw(&run.device, run.dtype)
    }
}

fn attention(run: &mut Run, case: Case, [query, key, value]: [Heads; 3]) -> Heads {
    let [operands, scale, cap, masks, bias, kind, dropout, factor, ..] = case;
    // The first key stays open, since a row of minus infinities has no softmax.
    let [first, second] =
        [[2, 1, 7, 10], [1, 4, 1, 10]].map(|shape| run.mask(shape).slice_fill(s![.., .., .., 0], false));
    let (bias_values, kept) = (run.tensor([1, 4, 7, 10]), (dropout == 1).then(|| dropout_mask(run)));

    let [key, value] = [key, value].map(|x| match operands {
        0 => x,
        1 => x.swap_dims(1, 2).reshape([2, 4, 10, 16]).narrow(3, 0, 16),
        2 => x.narrow(1, 1, 1),
        _ => x.narrow(1, 0, 2).unsqueeze_dim::<5>(2).repeat_dim(2, 2).reshape([2, 4, 10, 16]),
    });
    let mut scores = match scale {
        0 => query.matmul(key.transpose()),
        1 => query.matmul(key.transpose()) / 4.0,
        _ => (query * 0.5).matmul(key.transpose()),
    };
    if cap == 1 {
        scores = tanh(scores / 2.0) * 2.0;
    }
    if bias == 1 {
        scores = scores + bias_values.clone();
    }
    scores = match masks {
        0 => scores,
        1 => scores.mask_fill(first, -2.0),
        2 => scores.mask_fill(first, f32::NEG_INFINITY),
        _ => scores.mask_fill(first, -1e4).mask_fill(second, -1e4),
    };
    if bias == 2 {
        scores = scores + bias_values;
    }
    let limits = run.dtype.finfo().unwrap();
    let mut weights = match kind {
        0 => softmax(scores, 3),
        1 => quiet_softmax(scores, 3),
        2 => softmax(scores.cast(DType::F32), 3).cast(run.dtype),
        3 => {
            let terms = (scores.clone() - scores.max_dim(3)).exp();
            terms.clone() / terms.sum_dim(3)
        }
        _ => {
            let terms = (scores.clone() - scores.max_dim(3).clamp_min(limits.min)).exp();
            terms.clone() / terms.sum_dim(3).clamp_min(limits.min_positive)
        }
    };
    if let Some(kept) = kept {
        weights = weights * kept / 0.75;
    }
    (if factor == 1 { weights * 0.5 } else { weights }).matmul(value)
}

#[test]
fn each_pair_of_options_is_fused_and_right_both_ways() {
    // The report is the process's, so no other test may run meanwhile.
    crate::process::passes(&[], || {
        for case @ [.., mode, dtype] in covering_cases() {
            let (mode, dtype) = (Mode::ALL[mode], dtypes()[dtype]);
            println!("{case:?}: {mode:?} in {dtype:?}");
            let shapes = [[2, 4, 7, 16], [2, 4, 10, 16], [2, 4, 10, 16]];
            let program = mode.program(shapes, |run, all| attention(run, case, all));
            assert_eq!(Outcome::of(|| _ = compare(dtype, Tolerance::Cancelling, program)), mode.fused(1));
        }
    });
}
