//! Whole models, and the ways in which programs run them.

use crate::harness::{Run, Tolerance, compare, device, take_turn};
use burn::{
    module::{ModuleMapper, Param},
    nn::transformer::{TransformerEncoderConfig, TransformerEncoderInput},
    optim::{AdamWConfig, GradientsParams, SgdConfig},
    prelude::*,
    tensor::{DType, activation::relu},
};

/// Gives a model the same weights on every device.
struct Seeded<'a>(&'a mut Run);

impl ModuleMapper for Seeded<'_> {
    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<D>>) -> Param<Tensor<D>> {
        Param::from_tensor((self.0.tensor(parameter.dims()) * 0.25).detach())
    }
}

fn train_transformer(run: &mut Run) {
    let config = TransformerEncoderConfig::new(16, 32, 2, 2).with_dropout(0.0).with_norm_first(true);
    let mut model = config.init(&run.device).map(&mut Seeded(run));
    let mut optimizer = SgdConfig::new().init();
    for length in [12, 64, 12] {
        let input = TransformerEncoderInput::new(run.tensor([2, length, 16]));
        let output = model.forward(input.mask_attn(run.mask([2, length, length])));
        let gradients = GradientsParams::from_grads(output.clone().square().mean().backward(), &model);
        model = optimizer.step(0.5, model, gradients);
        run.keep(output.inner());
    }
}

#[test]
fn a_transformer_trains_with_every_matmul_on_kerf() {
    let outcome = compare(DType::F32, Tolerance::Rounding, |run| {
        run.autodiff();
        train_transformer(run);
    });
    // Each layer has eight matmuls, and each of those two gradients.
    assert_eq!(outcome.matmuls, 3 * 2 * 8 * 3);
}

/// Long queues make Burn merge, split and reorder its blocks, and no matmul may slip through.
#[test]
fn a_deep_model_trains_without_a_sync() {
    let _turn = take_turn();
    let (device, before) = (device().autodiff(), burn_kerf::report());
    let config = TransformerEncoderConfig::new(16, 48, 2, 12).with_dropout(0.0).with_norm_first(true);
    let (mut model, mut optimizer) = (config.init(&device), AdamWConfig::new().init());
    let x = Tensor::<3>::random([3, 64, 16], Default::default(), &device);
    let mut losses = Vec::new();
    for _ in 0..4 {
        let loss = model.forward(TransformerEncoderInput::new(x.clone())).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &model);
        model = optimizer.step(1e-3, model, gradients);
        losses.push(loss.inner());
    }
    device.sync().unwrap();
    let (losses, after) = (Tensor::cat(losses, 0).try_into_vec_as::<f32>().unwrap(), burn_kerf::report());
    assert!(losses[3] < losses[0], "{losses:?}");
    assert_eq!(after.matmuls - before.matmuls, 4 * 12 * 8 * 3);
    assert_eq!(after.on_kerf - before.on_kerf, 4 * 12 * 8 * 3, "{after}");
}

#[test]
fn under_gradient_checkpointing() {
    compare(DType::F32, Tolerance::Rounding, |run| {
        run.device = run.device.clone().autodiff().gradient_checkpointing();
        train_transformer(run);
    });
}

#[test]
fn from_several_threads() {
    let outcome = compare(DType::F32, Tolerance::Exact, |run| {
        let weight = run.tensor([40, 40]);
        let inputs: Vec<_> = (0..4).map(|thread| run.tensor([33 + 100 * thread, 40])).collect();
        let work = |x: Tensor<2>| {
            let step = |step| relu(x.clone().matmul(weight.clone()) + step).into_data();
            (0..20).map(step).collect::<Vec<_>>()
        };
        let results: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> = inputs.into_iter().map(|x| scope.spawn(move || work(x))).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        results.into_iter().for_each(|data| run.keep(Tensor::<2>::from_data(data, &Device::flex())));
    });
    assert_eq!(outcome.matmuls, 80);
}
