//! The cache of keys and values, and sampling.

use super::{expected, numbers, replays};
use crate::harness::{device, take_turn};
use burn::{
    nn::{RotaryEncoding, RotaryEncodingConfig},
    prelude::*,
    tensor::{Distribution, module::attention, ops::AttentionModuleOptions},
};
use burn_kerf::{Jit, KvCache, sample};
use kerf_compiler::program::Topic;

const TOKENS: usize = 13;
const PROMPT: usize = 6;

fn step(rotary: &RotaryEncoding, ([q, k, v], mut cache): ([Tensor<4>; 3], KvCache)) -> (Tensor<4>, KvCache) {
    let [q, k] = [q, k].map(|x| cache.rotate(rotary, x));
    (cache.attend(0, q, k, v), cache)
}

#[test]
fn a_prompt_and_then_single_tokens_give_causal_attention() {
    let _turn = take_turn();
    let draw =
        |heads| Tensor::<4>::random([2, heads, TOKENS, 8], Distribution::Normal(0.0, 1.0), &Device::flex());
    let ([q, k, v], config) = ([4, 2, 2].map(draw), RotaryEncodingConfig::new(TOKENS, 8));
    let (rotary, options) =
        (config.init(&Device::flex()), AttentionModuleOptions { is_causal: true, ..Default::default() });
    let repeat = |x: Tensor<4>| x.unsqueeze_dim::<5>(2).repeat_dim(2, 2).reshape([2, 4, TOKENS, 8]);
    let whole = attention(
        rotary.forward(q.clone()),
        repeat(rotary.forward(k.clone())),
        repeat(v.clone()),
        None,
        None,
        options,
    );

    let model = Jit::new(config.init(&device()));
    let check = |mut cache: KvCache, positions: std::ops::Range<usize>| {
        let part = |x: &Tensor<4>| x.clone().narrow(2, positions.start, positions.len());
        cache.seek(positions.clone());
        let (found, cache) = model.call(([&q, &k, &v].map(|x| part(x).to_device(&device())), cache), step);
        let pairs = numbers(found).into_iter().zip(numbers(part(&whole)));
        assert!(
            pairs.into_iter().all(|(found, expected)| (found - expected).abs() < 1e-4),
            "at {positions:?}"
        );
        cache
    };
    let pinned = || kerf_fusion::TOTALS.lock().0.get(&Topic::PinnedReplays).map_or(0, |all| all[""].count);
    let before = pinned();
    let ((), count) = replays(&device(), || {
        let mut cache = check(KvCache::new(1, [2, 2, TOKENS, 8], &device()), 0..PROMPT);
        for position in PROMPT..TOKENS {
            // A clone goes another way, and must not write into this one.
            let mut other = cache.clone();
            other.seek(0..1);
            model.call(([4, 2, 2].map(|heads| Tensor::ones([2, heads, 1, 8], &device())), other), step);
            cache = check(cache, position..position + 1);
        }
    });
    assert_eq!(count, expected(2 * (TOKENS - PROMPT)));
    assert!(
        pinned() > before,
        "a cache's positions come back as they went in, and that must not unpin the weights"
    );
}

#[test]
#[should_panic(expected = "a cache of 4 has no positions 4..5")]
fn a_full_cache_says_so() {
    KvCache::new(1, [1, 1, 4, 8], &Device::flex()).seek(4..5);
}

#[test]
fn tokens_are_drawn_as_the_softmax_says() {
    const DRAWS: usize = 20_000;
    let _turn = take_turn();
    device().seed(5);
    let logits =
        Tensor::<2>::from_floats([[1.0f32, 4.0, 2.0, 3.0].map(f32::ln)], &device()).repeat_dim(0, DRAWS);
    for (temperature, top_k, weights) in [
        (1.0, None, [1.0, 4.0, 2.0, 3.0]),
        (0.5, Some(9), [1.0, 16.0, 4.0, 9.0]),
        (1.0, Some(2), [0.0, 4.0, 0.0, 3.0]),
        (0.0, None, [0.0, 1.0, 0.0, 0.0]),
    ] {
        let drawn = numbers(sample(logits.clone(), temperature, top_k).float());
        for (token, weight) in weights.into_iter().enumerate() {
            let share = drawn.iter().filter(|&&drawn| drawn == token as f32).count() as f64 / DRAWS as f64;
            let expected = weight / weights.iter().sum::<f64>();
            assert!(
                (share - expected).abs() <= 4.0 * (expected * (1.0 - expected) / DRAWS as f64).sqrt(),
                "{share} of {token}"
            );
        }
    }
}
