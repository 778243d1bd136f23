//! Attention's kernels on tensor cores.

use super::unit::Unit;
use anyhow::Result;
use cubecl::prelude::Client;
use kerf_core::{F32Policy, launch::Planned};
use kerf_nn::attention::{Attention, DType, Device, TensorLayout};

const TOKENS: usize = 1024;

fn heads(tokens: usize, size: usize) -> TensorLayout {
    TensorLayout::new(DType::BF16, &[8, 16, tokens, size])
}

fn problems(sm: u32) -> Vec<(String, Attention)> {
    let plain = |queries, size| {
        Attention::new(heads(queries, size), heads(TOKENS, size), heads(TOKENS, size), heads(queries, size))
    };
    let mask = TensorLayout::new(DType::U8, &[1, 1, TOKENS, TOKENS]);
    // One card of each engine stands for the others.
    let trained = match sm {
        80 | 90 => vec![
            ("masked", 64, plain(TOKENS, 64).with_masks([mask], -1e4).with_dropout(0.1)),
            ("plain", 64, plain(TOKENS, 64)),
            ("plain", 128, plain(TOKENS, 128)),
        ],
        _ => Vec::new(),
    };
    let both_ways = trained.into_iter().flat_map(|(name, size, forward)| {
        let backward = forward.clone().backward(heads(TOKENS, size), [(); 3].map(|()| heads(TOKENS, size)));
        [forward, backward].map(|attention| (format!("{name}-{size}"), attention))
    });
    let (window, bias) = (|| heads(49, 32), || TensorLayout::new(DType::F32, &[4, 16, 49, 49]));
    let windows = Attention::new(window(), window(), window(), window()).with_bias(bias());
    let of_windows =
        windows.clone().backward(window(), [(); 3].map(|()| window())).with_bias_gradient(bias());
    let windows = [windows, of_windows]
        .into_iter()
        .filter(|_| sm == 90)
        .map(|attention| ("windows".to_owned(), attention));
    let in_f32 = |size| TensorLayout::new(DType::F32, heads(TOKENS, size).shape());
    let f32 = |size| Attention::new(in_f32(size), in_f32(size), in_f32(size), in_f32(size));
    let of_f32 = |size| f32(size).backward(in_f32(size), [(); 3].map(|()| in_f32(size)));
    let others = [("decoding", plain(1, 128)), ("f32", f32(64)), ("f32-unaligned", f32(62))].into_iter();
    let of_f32 = [("tf32", of_f32(64).with_f32_policy(F32Policy::Tf32)), ("f32-128", of_f32(128))];
    let others = others.chain(of_f32.into_iter().filter(|_| sm == 90));
    both_ways.chain(windows).chain(others.map(|(name, attention)| (name.to_owned(), attention))).collect()
}

pub fn units(client: &Client, device: &Device, sm: u32) -> Result<Vec<Unit>> {
    let mut units = Vec::new();
    for (name, attention) in problems(sm) {
        units.extend(attention.plan(device)?.kernels(client).into_iter().map(|kernel| {
            // The map reads a mask, the merge two workspaces, and a pass at least three operands.
            let inputs = match kernel.name() {
                "kerf_attention_clear" => 0,
                "kerf_attention_map" => 1,
                "kerf_attention_merge" => 2,
                _ => 3,
            };
            Unit { name: name.clone(), sm, inputs, kernel }
        }));
    }
    Ok(units)
}
