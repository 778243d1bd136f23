//! The cases that attention kernels get wrong.

use super::case::{Case, half};
use crate::{
    attention::{Device, F32Policy, Softmax},
    tests::client,
};
use kerf_core::DType;

const OUTPUT: usize = 0;
const STATISTICS: usize = 1;
const OF_QUERY: usize = 2;
const OF_VALUE: usize = 4;

#[test]
fn ragged_lengths_wrap_every_ring() {
    for (queries, keys) in [(1, 1), (17, 3), (129, 530), (333, 65)] {
        Case::new(half(), [1, 2, queries, keys], 1, [64, 64]).check();
    }
}

#[test]
fn a_causal_mask_ends_at_the_last_key() {
    for (queries, keys) in [(200, 200), (70, 300), (150, 40)] {
        for results in Case::new(half(), [2, 1, queries, keys], 1, [64, 64]).with(|own| own.causal()).check()
        {
            assert_eq!(results.at(OUTPUT, [0; 4]) == 0.0, queries > keys);
        }
    }
}

#[test]
fn heads_of_any_size() {
    for sizes in [[1, 3], [80, 96], [128, 128], [131, 20], [256, 256]] {
        Case::new(half(), [1, 1, 70, 130], 1, sizes).check();
    }
}

#[test]
fn f32_is_as_exact_as_its_policy_says() {
    for policy in [F32Policy::Ieee, F32Policy::Accurate, F32Policy::Tf32] {
        for sizes in [[40, 64], [37, 3], [128, 96]] {
            Case::new(DType::F32, [1, 2, 70, 130], 2, sizes)
                .with(|own| own.causal().with_f32_policy(policy))
                .check();
        }
    }
}

/// The first 140 tokens are padding, so their queries have no open key, and whole tiles are closed.
fn padded_on_the_left(fill: f32) -> Case {
    Case::new(half(), [2, 1, 300, 300], 1, [64, 64])
        .with_operand(2, |[.., key, _]| (key as f64 / 150.0).floor())
        .with_mask([2, 1, 1, 300], fill, |[batch, .., key]| batch == 0 && key < 140)
        .with_mask([1, 1, 300, 300], fill, |[.., query, key]| key > query)
}

#[test]
fn a_row_that_is_all_filled_with_a_number_attends_to_every_key_alike() {
    for fill in [-1e4, f32::MIN] {
        for results in padded_on_the_left(fill).check() {
            assert!((results.at(OUTPUT, [0, 0, 5, 0]) - 0.5).abs() < 0.01);
            assert_eq!(results.at(OF_QUERY, [0, 0, 5, 0]), 0.0);
            assert_ne!(results.at(OF_VALUE, [0, 0, 5, 0]), 0.0);
        }
    }
}

#[test]
fn a_row_that_is_all_minus_infinity_gets_zeros() {
    for softmax in [Softmax::Safe, Softmax::Quiet] {
        for results in padded_on_the_left(f32::NEG_INFINITY).with(|own| own.with_softmax(softmax)).check() {
            assert_eq!([OUTPUT, OF_QUERY, OF_VALUE].map(|result| results.at(result, [0, 0, 5, 0])), [0.0; 3]);
        }
    }
}

/// There are more items than multiprocessors. Some have no tile, and some a second round.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn persistent_blocks_start_each_item_afresh() {
    let case = Case::new(half(), [9, 16, 200, 66], 1, [72, 8]);
    case.clone().with(|own| own.causal().with_softmax(Softmax::Quiet)).check_forward();
    case.with_mask([9, 1, 1, 66], -1e4, |[batch, .., key]| key < 11 * batch).check_forward();
}

#[test]
fn closed_tiles_are_skipped() {
    let closed = |[.., key]: [usize; 4]| (128..256).contains(&key);
    let case = Case::new(half(), [1, 1, 40, 300], 1, [64, 64]);
    let masked = case.clone().with_mask([1, 1, 1, 300], -1e4, closed);
    let biased = case.with_bias([1, 1, 1, 300], false, |at| if closed(at) { -1e9 } else { 0.0 });
    for case in [masked, biased] {
        // A weight of zero would not hide these.
        case.with_operand(2, |[.., key, _]| if closed([key; 4]) { f64::NAN } else { 1.0 }).check();
    }
}

#[test]
fn masked_keys_have_weight_beside_scores_that_are_as_low() {
    let case = Case::new(half(), [1, 1, 40, 300], 1, [64, 64])
        .with_operand(0, |_| 36.0)
        .with_operand(1, |_| -36.0)
        .with_operand(2, |[.., key, _]| (key >= 128).into())
        .with_mask([1, 1, 1, 300], -1e4, |[.., key]| key >= 128);
    case.check().iter().for_each(|results| assert_eq!(results.at(OUTPUT, [0; 4]), 1.0));
}

#[test]
fn large_scores_pick_one_key() {
    let case = Case::new(half(), [1, 1, 20, 200], 1, [64, 64])
        .with_operand(0, |[.., column]| if column == 0 { 30_000.0 } else { 0.0 })
        .with_operand(1, |[.., key, _]| if key == 77 { 60_000.0 } else { key as f64 })
        .with_operand(2, |[.., key, _]| key as f64)
        .with(|own| own.with_scale(7.3));
    case.check().iter().for_each(|results| assert_eq!(results.at(OUTPUT, [0; 4]), 77.0));
}

/// The square of the weights' sum is past the range of f16.
#[test]
fn f16_at_1024_equal_scores() {
    let case = Case::new(DType::F16, [1, 1, 30, 1024], 1, [64, 64]).with_operand(0, |_| 0.0);
    for results in case.check() {
        assert!((results.at(STATISTICS, [0; 4]) - 1024f64.ln()).abs() < 1e-5);
        assert_ne!(results.at(OF_QUERY, [0; 4]), 0.0);
    }
}

#[test]
fn decoding_splits_a_long_cache_among_blocks() {
    let case = Case::new(half(), [1, 8, 1, 1500], 4, [64, 64]).with(|own| own.causal());
    assert!(case.attention.plan(&Device::of(&client())).unwrap().partials.is_some());
    case.check();
    let padded = case.with_mask([1, 8, 1, 1500], f32::NEG_INFINITY, |[_, head, _, key]| key < 250 * head);
    padded.check();
    padded.with(|own| own.with_softmax(Softmax::Quiet)).check();
}

/// With equal scores and the identity for values, the output is dropout's mask. With the identity for its gradient, the
/// values' gradient is the mask that backward used.
#[test]
fn dropout_keeps_its_share_independently_and_backward_uses_the_same_mask() {
    const TOKENS: usize = 64;
    let masks = [1, 2].map(|seed| {
        let mut case = Case::new(half(), [2, 2, TOKENS, TOKENS], 1, [TOKENS; 2])
            .with_operand(0, |_| 0.0)
            .with_operand(2, |[.., key, column]| (key == column).into())
            .with_dropout(0.25, seed);
        case.gradient = case.inputs[2].clone();
        let results = case.check().pop().unwrap();
        let is_kept = |index: usize| {
            let [batch, head, query, key] =
                [index >> 13, index >> 12 & 1, index / TOKENS % TOKENS, index % TOKENS];
            let is_kept = results.at(OUTPUT, [batch, head, query, key]) != 0.0;
            assert_eq!(is_kept, results.at(OF_VALUE, [batch, head, key, query]) != 0.0);
            is_kept
        };
        (0..4 * TOKENS * TOKENS).map(is_kept).collect::<Vec<_>>()
    });
    let count = masks[0].len();
    let has_share = |share: f64, holds: &dyn Fn(usize) -> bool| {
        let found = (0..count).filter(|&index| holds(index)).count() as f64 / count as f64;
        // Pairs overlap, so this is four standard deviations at most.
        assert!((found - share).abs() < 4.0 * (share * (1.0 - share) / count as f64).sqrt(), "{found}");
    };
    has_share(0.75, &|index| masks[0][index]);
    has_share(0.5625, &|index| masks[0][index] && masks[1][index]);
    for apart in [1, TOKENS, TOKENS * TOKENS] {
        has_share(0.5625, &|index| masks[0][index] && masks[0][(index + apart) % count]);
    }
}

#[test]
fn a_bias_that_repeats_along_the_batch_gets_its_gradient_in_rounds() {
    for (scores @ [_, _, queries, keys], size, of_bias, is_under_masks) in [
        ([6, 3, 49, 49], 32, [4, 3, 49, 49], false),
        ([4, 2, 20, 64], 64, [4, 2, 20, 64], true),
        ([2, 3, 150, 131], 80, [1, 2, 128, 131], true),
    ] {
        let mut case = Case::new(half(), scores, 1, [size; 2])
            .with(|attention| if size == 80 { attention.with_soft_cap(3.0).causal() } else { attention })
            .with_mask([2, 1, 1, keys], -2.0, |[batch, _, _, key]| key % 7 == batch)
            .with_bias([2, 1, queries, keys], is_under_masks, |at| {
                (at[0] + at[2] % 5) as f64 - at[3] as f64 / 50.0
            });
        case.bias_gradient = Some(kerf_core::TensorLayout::new(DType::F32, &of_bias));
        case.check();
    }
}
