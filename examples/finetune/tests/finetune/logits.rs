//! `logits.json` comes from `scripts/gpt2_logits.py`.

use burn::{
    module::{ModuleMapper, Param},
    prelude::*,
    tensor::DeviceKind,
};
use kerf_examples::hub::Files;
use kerf_finetune::{Cache, Gpt2, Sizes};
use serde::Deserialize;

/// The logits are near -100, where f32 has steps of 8e-6.
const TOLERANCE: f32 = 1e-3;
/// In f32, the whole table of words is over the 128 MiB that software Vulkan allows a buffer.
const WORDS_ON_WGPU: usize = 40_000;

#[derive(Deserialize)]
struct Reference {
    model: String,
    text: String,
    tokens: Vec<u32>,
    /// Each row has the logit of every so-manyth word.
    every: usize,
    logits: Vec<Vec<f32>>,
}

fn load() -> (Reference, Sizes, Gpt2) {
    burn_kerf::install().unwrap();
    let reference: Reference = serde_json::from_str(include_str!("logits.json")).unwrap();
    let (files, device) = (Files::new(&reference.model).unwrap(), Device::flex());
    assert_eq!(
        files.tokenizer().unwrap().encode(&*reference.text, false).unwrap().get_ids(),
        reference.tokens
    );
    let (sizes, weights) = (Sizes::read(&files).unwrap(), files.path("model.safetensors").unwrap());
    (reference, sizes, Gpt2::new(sizes, 0.0, &device).with_weights(&weights, &device).unwrap())
}

/// All positions at once, and then through the cache: a prompt, and three tokens one at a time.
fn assert_agrees(reference: &Reference, sizes: Sizes, model: &Gpt2, device: &Device) {
    let assert_row = |position: usize, found: Tensor<1>| {
        let found = found.into_data();
        let sampled = found.as_slice::<f32>().unwrap().iter().step_by(reference.every);
        for (found, expected) in sampled.zip(&reference.logits[position]) {
            assert!((found - expected).abs() < TOLERANCE, "{found} is not {expected} at position {position}");
        }
    };
    let tokens = &reference.tokens;
    let ids: Vec<_> = tokens.iter().map(|&token| token as i32).collect();
    let all = model.forward(Tensor::<1, Int>::from_data(&ids[..], device).unsqueeze());
    for position in 0..tokens.len() {
        assert_row(position, all.clone().slice(s![position]).flatten(0, 1));
    }

    let (mut cache, prompt) = (Cache::new(sizes, tokens.len(), device), tokens.len() - 3);
    assert_row(prompt - 1, model.next(&tokens[..prompt], &mut cache));
    for position in prompt..tokens.len() {
        assert_row(position, model.next(&tokens[position..=position], &mut cache));
    }
}

struct FirstWords;

impl ModuleMapper for FirstWords {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        let rows = parameter.dims()[0].min(WORDS_ON_WGPU);
        parameter.map(|tensor| tensor.narrow(0, 0, rows))
    }
}

#[test]
fn distilgpt2_gives_the_reference_logits_on_the_cpu_and_on_kerf() {
    let (reference, sizes, model) = load();
    assert_agrees(&reference, sizes, &model, &Device::flex());

    let device = Device::wgpu(DeviceKind::DefaultDevice);
    assert_agrees(&reference, sizes, &model.map(&mut FirstWords).to_device(&device), &device);
    let report = burn_kerf::report();
    assert!(report.on_kerf > 0 && report.on_kerf == report.matmuls, "{report}");
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn and_on_cuda() {
    let ((reference, sizes, model), device) = (load(), Device::cuda(0));
    assert_agrees(&reference, sizes, &model.to_device(&device), &device);
}
