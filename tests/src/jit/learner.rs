//! A wrapped model in burn-train.

use super::{numbers, replays};
use crate::harness::{device, take_turn};
use burn::{
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    nn::{Linear, LinearConfig},
    optim::SgdConfig,
    prelude::*,
    train::*,
};
use burn_kerf::{Jit, Traced};

#[derive(Module, Debug)]
struct Line {
    layer: Linear,
}

#[derive(Clone, Debug, Traced)]
struct Batch {
    x: Tensor<2>,
    y: Tensor<2>,
}

struct Points;

impl Batcher<f32, Batch> for Points {
    fn batch(&self, points: Vec<f32>, device: &Device) -> Batch {
        let column = |scale: f32| Tensor::<1>::from_floats(&points[..], device).unsqueeze_dim(1) * scale;
        Batch { x: column(1.0), y: column(3.0) }
    }
}

impl InferenceStep for Line {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, Batch { x, y }: Batch) -> RegressionOutput {
        let output = self.layer.forward(x);
        RegressionOutput::new((output.clone() - y.clone()).square().mean(), output, y)
    }
}

impl TrainStep for Line {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, batch: Batch) -> TrainOutput<RegressionOutput> {
        let output = InferenceStep::step(self, batch);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

fn learn<M>(model: M, strategy: ExecutionStrategy) -> M
where
    M: LearnerModel
        + TrainStep<Input = Batch, Output = RegressionOutput>
        + InferenceStep<Input = Batch, Output = RegressionOutput>,
{
    let points = || InMemDataset::new((0..64).map(|point| point as f32 / 32.0 - 1.0).collect());
    let [train, valid] = [(); 2].map(|()| DataLoaderBuilder::new(Points).batch_size(4).build(points()));
    let folder = tempfile::tempdir().unwrap();
    let training = SupervisedTraining::new(folder.path(), train, valid)
        .metric_train(metric::LossMetric::new())
        .with_application_logger(None)
        .with_training_strategy(strategy.into());
    let result = training.num_epochs(2).launch(Learner::new(model, SgdConfig::new().init(), 0.1));
    assert!(result.error.is_none());
    result.model
}

#[test]
fn a_learner_gets_the_same_weights_on_one_device_and_on_several() {
    let _turn = take_turn();
    let device = device().autodiff();
    let model = Line { layer: LinearConfig::new(1, 1).init(&device) };
    burn_kerf::materialize(&model);
    let several = |optimizer| ExecutionStrategy::MultiDevice(vec![device.clone(); 2], optimizer);
    let strategies: [&dyn Fn() -> ExecutionStrategy; 3] = [
        &|| ExecutionStrategy::SingleDevice(device.clone()),
        &|| several(MultiDeviceOptim::OptimMainDevice),
        &|| several(MultiDeviceOptim::OptimSharded),
    ];
    for strategy in strategies {
        let plain = learn(model.clone(), strategy());
        let (found, count) = replays(&device, || learn(Jit::new(model.clone()), strategy()));
        assert_eq!(numbers(found.layer.weight.val()), numbers(plain.layer.weight.val()));
        assert!(count > 32, "{count} replays\n{}", burn_kerf::report());
    }
}
