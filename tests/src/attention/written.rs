//! Attention as people write it by hand, and what only looks like it.

use super::{INTERPRETED, Mode, Outcome};
use crate::{
    harness::{Run, device, dtypes, execute, take_turn},
    process,
};
use burn::{
    nn::DropoutConfig,
    prelude::*,
    tensor::{DType, activation::*},
};
use kerf_core::host::seeds;
use rand::{RngExt, SeedableRng, rngs::StdRng};

pub type Heads = Tensor<4>;
pub type Form = fn(&mut Run, [Heads; 3]) -> Heads;

pub const HEADS: [usize; 4] = [2, 4, 6, 16];
pub const SCORES: [usize; 4] = [2, 4, 6, 6];

pub fn products(query: Heads, key: Heads) -> Heads {
    query.matmul(key.transpose()) / 4.0
}

fn plain([query, key, value]: [Heads; 3]) -> Heads {
    softmax(products(query, key), 3).matmul(value)
}

const FUSED_FORMS: [(&str, Form); 11] = [
    ("a scale on the queries", |_, [query, key, value]| {
        softmax((query * 0.25).matmul(key.transpose()), 3).matmul(value)
    }),
    ("a fused projection that is narrowed", |_, [x, y, z]| {
        let all =
            Tensor::cat(vec![x, y, z], 1).swap_dims(1, 2).reshape([2, 6, 3, 4, 16]).permute([2, 0, 3, 1, 4]);
        plain([0, 1, 2].map(|part| all.clone().narrow(0, part, 1).reshape(HEADS)))
    }),
    ("an additive mask", |run, [query, key, value]| {
        let mask = run.mask([2, 1, 1, 6]).slice_fill(s![.., .., .., 0], false).float().cast(run.dtype) * -1e4;
        softmax(mask + products(query, key), 3).matmul(value)
    }),
    ("a bias under a mask", |run, [query, key, value]| {
        let scores = products(query, key) + run.tensor([1, 4, 6, 6]) + run.tensor([2, 1, 1, 6]);
        softmax(scores.mask_fill(run.mask(SCORES), -2.0), 3).matmul(value)
    }),
    ("a scale after the mask", |run, [query, key, value]| {
        softmax(products(query, key).mask_fill(run.mask([1, 1, 6, 6]), -3.0) * 0.5, 3).matmul(value)
    }),
    ("a softmax in f32", |run, [query, key, value]| {
        softmax(products(query, key).cast(DType::F32), 3).cast(run.dtype).matmul(value)
    }),
    ("a maximum with a gradient", |_, [query, key, value]| {
        let scores = products(query, key);
        let terms = (scores.clone() - scores.max_dim(3)).exp();
        (terms.clone() / terms.sum_dim(3)).matmul(value)
    }),
    ("heads in the batch", |_, all| {
        let [query, key, value] = all.map(|x| x.reshape([8, 6, 16]));
        softmax(query.matmul(key.transpose()) / 4.0, 2).matmul(value).reshape(HEADS)
    }),
    ("one head of keys", |_, [query, key, value]| plain([query, key.narrow(1, 0, 1), value.narrow(1, 2, 1)])),
    ("groups by broadcast", |_, [query, key, value]| {
        let [key, value] = [key, value].map(|x| x.narrow(1, 0, 2).unsqueeze_dim::<5>(2));
        softmax(query.reshape([2, 2, 2, 6, 16]).matmul(key.transpose()) / 4.0, 4).matmul(value).reshape(HEADS)
    }),
    ("odd sizes, from the middle", |_, [query, key, value]| {
        plain([query.narrow(3, 1, 11).narrow(2, 3, 1), key.narrow(3, 2, 11), value.narrow(3, 5, 9)])
    }),
];

/// Each with a part of the reason.
const STORED_FORMS: [(&str, Form); 5] = [
    ("between the product and the softmax", |_, [query, key, value]| {
        softmax(products(query, key).clamp(-0.3, 0.3), 3).matmul(value)
    }),
    ("along the keys", |run, [query, key, value]| {
        let mask = run.mask(SCORES);
        softmax(products(query, key).mask_fill(mask.clone(), -1.0), 3).mask_fill(mask, 0.0).matmul(value)
    }),
    ("along the keys", |_, [query, key, value]| softmax(products(query, key), 2).matmul(value)),
    ("along the keys", |run, [query, key, value]| {
        (softmax(products(query, key), 3) * run.tensor([1, 4, 1, 1])).matmul(value)
    }),
    ("260 elements in a head", |_, [query, key, value]| {
        plain([query, key, value.narrow(3, 0, 13).repeat_dim(3, 20)])
    }),
];

#[test]
fn usual_forms_are_fused() {
    process::passes(&INTERPRETED, || {
        for (dtype, mode) in dtypes().into_iter().flat_map(|dtype| Mode::ALL.map(|mode| (dtype, mode))) {
            for (name, form) in FUSED_FORMS {
                println!("{name}: {mode:?} in {dtype:?}");
                assert_eq!(Outcome::of_program(dtype, mode.program([HEADS; 3], form)), mode.fused(1));
            }
        }
    });
}

#[test]
fn the_report_says_why_another_is_not() {
    process::passes(&INTERPRETED, || {
        for (cause, form) in STORED_FORMS {
            let fate = Outcome::of_program(DType::F32, Mode::Training.program([HEADS; 3], form));
            assert!(fate.forward == 0 && fate.is_stored_because(cause), "{cause}: {fate:?}");
        }
    });
}

#[test]
fn a_gradient_that_a_detach_changes_is_computed_as_it_was_written() {
    process::passes(&INTERPRETED, || {
        for detaches_sum in [false, true] {
            let form = |_: &mut Run, [query, key, value]: [Heads; 3]| {
                let scores = products(query, key);
                let terms = (scores.clone() - scores.detach().max_dim(3)).exp();
                let sum = terms.clone().sum_dim(3);
                (if detaches_sum { terms / sum.detach() } else { terms.detach() / sum }).matmul(value)
            };
            let fate = Outcome::of_program(DType::F32, Mode::Training.program([HEADS; 3], form));
            assert!(fate.backward == 1 && fate.is_stored_because("another result is computed"), "{fate:?}");
        }
    });
}

/// The same operations give Burn the same window, whatever their scalars are.
#[test]
fn a_scale_may_change_from_call_to_call() {
    process::passes(&INTERPRETED, || {
        for scale in [0.25, 0.25, 0.5, -0.125, 0.0, 0.25] {
            let form = |_: &mut Run, [query, key, value]: [Heads; 3]| {
                softmax(query.matmul(key.transpose()) * scale, 3).matmul(value)
            };
            assert_eq!(Outcome::of_program(DType::F32, Mode::Training.program([HEADS; 3], form)).forward, 1);
        }
    });
}

#[test]
fn dropout_has_the_mask_that_it_would_have_unfused() {
    let _turn = take_turn();
    let [fused, stored] = [true, false].map(|is_fused| {
        let program = Mode::Training.program([HEADS; 3], |run, [query, key, value]| {
            let ones = run.values([1, 4, 1, 1], |_| 1.0);
            run.device.seed(7);
            let weights = DropoutConfig::new(0.3).init().forward(softmax(products(query, key), 3));
            (if is_fused { weights } else { weights * ones }).matmul(value)
        });
        let mut results = Vec::new();
        let fate = Outcome::of(|| results = execute(device(), DType::F32, program).0);
        assert_eq!(fate.backward, u64::from(is_fused));
        results.into_iter().flat_map(|(_, values)| values).collect::<Vec<_>>()
    });
    assert!(fused.len() == stored.len() && fused.iter().zip(stored).all(|(x, y)| (x - y).abs() < 1e-5));
}

/// One random change to scores or weights. Many keep the values and change only the gradient.
fn disturb(run: &mut Run, choices: &mut StdRng, x: Heads, extra: &mut Vec<Heads>, leaf: &Heads) -> Heads {
    let (shape, number) = (x.dims(), choices.random_range(0.5..1.5f32));
    let broadcast = shape.map(|extent| if choices.random() { extent } else { 1 });
    match choices.random_range(0..21) {
        0 | 1 => x * number,
        2 => x / -number,
        3 | 4 => x.mask_fill(run.mask(broadcast), [-30.0, -1.0][choices.random_range(0..2)]),
        5 => x + run.tensor(broadcast),
        6 => x + leaf.clone().narrow(3, 0, 1).narrow(2, 0, 1),
        7 => tanh(x / number) * number,
        8 => x.detach(),
        9 => x.clone() * 0.5 + x.detach() * 0.5,
        10 => x.clone().mask_where(run.mask(broadcast), x.detach()),
        11 => x.transpose(),
        12 => x.reshape([shape[1], shape[0], shape[2], shape[3]]).swap_dims(0, 1),
        13 => {
            extra.push(x.clone().square().mean_dim(3));
            x
        }
        14 => {
            run.read(x.clone());
            x
        }
        15 => x * run.tensor([broadcast[0], broadcast[1], broadcast[2], 1]),
        16 => x.mask_where(run.mask(broadcast), run.tensor(broadcast)),
        17 => run.tensor(shape).mask_where(run.mask(broadcast), x),
        18 => x + leaf.clone().slice(broadcast.map(|extent| 0..extent)),
        19 => x.clone().mask_fill(x.is_nan(), 0.0),
        _ => x + number,
    }
}

fn near_attention(run: &mut Run, seed: u64, leaves: [Heads; 3]) -> Heads {
    let (mut choices, mut extra) = (StdRng::seed_from_u64(seed), Vec::new());
    // The same tensor may be several operands.
    let [query, key, value] =
        [0, 1, 2].map(|own| leaves[if choices.random_bool(0.8) { own } else { 0 }].clone());
    let mut change = |run: &mut Run, choices: &mut StdRng, x: Heads, chance: f64| {
        (0..3).fold(x, |x, _| {
            if choices.random_bool(chance) { disturb(run, choices, x, &mut extra, &leaves[2]) } else { x }
        })
    };
    let scores = change(run, &mut choices, products(query, key), 0.4);
    let weights = match choices.random_range(0..4) {
        0 => softmax(scores, 3),
        1 => quiet_softmax(scores, 3),
        _ => {
            let largest = scores.clone().max_dim(3);
            let terms = (scores - if choices.random() { largest.detach() } else { largest }).exp();
            let (sum, detached) = (terms.clone().sum_dim(3), choices.random_range(0..8));
            (if detached == 0 { terms.detach() } else { terms })
                / if detached == 1 { sum.detach() } else { sum }
        }
    };
    let weights = change(run, &mut choices, weights, 0.15);
    let mut output = weights.clone().matmul(value);
    if choices.random_bool(0.2) {
        output =
            output + if choices.random() { weights } else { weights.transpose() }.matmul(leaves[1].clone());
    }
    // The last term keeps a gradient when all else is detached.
    extra.into_iter().fold(output, |sum, term| sum + term) + leaves[0].clone()
}

/// Every axis has the same length, so shapes alone tell the compiler nothing.
#[test]
fn random_programs_near_attention_agree_with_flex() {
    process::passes(&INTERPRETED, || {
        let (seeds, mut fused) = (seeds("KERF_TEST_ATTENTION", 0..150), 0);
        for seed in seeds.clone() {
            println!("seed {seed}");
            let program = Mode::ALL[seed as usize % Mode::ALL.len()]
                .program([[3; 4]; 3], |run, all| near_attention(run, seed, all));
            fused += Outcome::of_program(DType::F32, program).backward;
        }
        assert!(fused >= seeds.count() as u64 / 10, "only {fused} gradients were fused");
    });
}

#[test]
fn a_floor_under_the_maximum_that_a_score_can_pass_is_computed_as_it_was_written() {
    process::passes(&INTERPRETED, || {
        let form = |run: &mut Run, [query, key, value]: [Heads; 3]| {
            let scores =
                products(query, key).mask_fill(run.mask(SCORES).slice_fill(s![.., .., 2, ..], true), -1e9);
            let terms = (scores.clone() - scores.detach().max_dim(3).clamp_min(-1e5)).exp();
            (terms.clone() / terms.sum_dim(3).clamp_min(1e-6)).matmul(value)
        };
        assert_eq!(Outcome::of_program(DType::F32, Mode::Training.program([HEADS; 3], form)).forward, 0);
    });
}
