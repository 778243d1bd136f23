//! After a step that fails, the program has the error, and its weights and optimizer state from before that step.

use crate::{
    harness::{device, has_cuda},
    process::passes,
};
use burn::{
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    grad_clipping::GradientClippingConfig,
    module::{ModuleVisitor, Param},
    nn::{BatchNorm, BatchNormConfig, Linear, LinearConfig},
    optim::{
        AdamConfig, AdamWConfig, GradientsAccumulator, GradientsParams, LionConfig, ModuleOptimizer,
        RmsPropConfig, SgdConfig, decay::WeightDecayConfig, momentum::MomentumConfig,
    },
    prelude::*,
    tensor::{DType, DeviceConfig, activation::tanh},
    train::{
        InferenceStep, Learner, RegressionOutput, SupervisedTraining, TrainOutput, TrainStep,
        metric::LossMetric,
    },
};
use std::sync::Mutex;

/// This many columns fit, but not with [`Batch::TooLarge`].
const WIDTH: usize = 1 << 15;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Batch {
    Fits,
    TooLarge,
    /// It has the usual sizes, so its launches are left to the device's thread, and only that finds it to have failed.
    Spoiled,
    /// The same, but forward is whole, and so is the gradient of the first parameters.
    SpoiledInBackward,
}

/// Ones, or a tensor of the same shape whose memory could not be allocated.
fn ones(rows: usize, is_spoiled: bool, device: &Device) -> Tensor<2> {
    let device = device.clone().inner();
    let shape = if is_spoiled { [too_many_rows(), WIDTH] } else { [rows, 8] };
    // Burn computes the remainder, and so stores all of it.
    let ones = (Tensor::<2>::ones([1, 1], &device).expand(shape) % 2.0).slice(s![..rows, ..8;-1]);
    device.flush().ok();
    ones
}

fn too_many_rows() -> usize {
    if has_cuda() { 1 << 22 } else { 1 << 15 }
}

/// It has more parameters than one window updates.
#[derive(Module, Debug)]
struct Model {
    layers: Vec<Linear>,
    norm: BatchNorm,
    wide: Linear,
    last: Param<Tensor<2>>,
}

impl Model {
    fn new(device: &Device) -> Self {
        device.seed(0);
        let model = Self {
            layers: (0..34).map(|_| LinearConfig::new(8, 8).init(device)).collect(),
            norm: BatchNormConfig::new(8).init(device),
            wide: LinearConfig::new(8, WIDTH).init(device),
            last: Param::from_tensor(Tensor::ones([1, 8], device)),
        };
        burn_kerf::materialize(&model);
        model
    }

    /// The loss and its gradients.
    fn step(&self, batch: Batch) -> (Tensor<1>, GradientsParams) {
        let (device, rows) = (self.last.device(), if batch == Batch::TooLarge { too_many_rows() } else { 4 });
        let x = Tensor::from_inner(ones(rows, batch == Batch::Spoiled, &device));
        let factor = ones(1, batch == Batch::SpoiledInBackward, &device);
        let ramp = Tensor::<1, Int>::arange(0..rows as i64, &device).float().unsqueeze_dim(1) / rows as f32;
        let x = self.layers.iter().fold(x * ramp, |x, layer| x.clone() + tanh(layer.forward(x)) / 8.0);
        let loss = self.wide.forward(self.norm.forward(x) * self.last.val()).square().mean();
        let mut gradients = GradientsParams::from_grads(loss.backward(), self);
        let last = gradients.remove::<2>(self.last.id).unwrap();
        gradients.register(self.last.id, last * factor);
        (loss, gradients)
    }

    /// Burn shows running statistics one step late, so they change in a step that fails too.
    fn weights(&self) -> Vec<f32> {
        let (layers, norm) =
            (numbers(&self.layers), [&self.norm.gamma, &self.norm.beta].map(numbers).concat());
        [layers, norm, numbers(&self.wide), numbers(&self.last)].concat()
    }

    /// The weights and the running statistics.
    fn numbers(&self) -> Vec<f32> {
        numbers(self)
    }
}

fn numbers(module: &impl Module) -> Vec<f32> {
    struct Reader(Vec<f32>);
    impl ModuleVisitor for Reader {
        fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<D>>) {
            self.0.extend(parameter.val().try_into_vec_as::<f32>().unwrap());
        }
    }
    let mut reader = Reader(Vec::new());
    module.visit(&mut reader);
    reader.0
}

fn training_device() -> Device {
    burn_kerf::install().unwrap();
    let mut device = device();
    device
        .configure(DeviceConfig::default().float_dtype(if has_cuda() { DType::BF16 } else { DType::F32 }))
        .unwrap();
    device.autodiff()
}

#[track_caller]
fn assert_no_memory(loss: Tensor<1>) {
    let error = loss.try_into_data().expect_err("the loss has no error").to_string();
    assert!(error.contains("allocat"), "{error}");
}

/// The weights after the usual loop, in which each batch but those that fit must change nothing.
fn train(device: &Device, mut optimizer: ModuleOptimizer, batches: &[Batch]) -> Vec<f32> {
    let mut model = Model::new(device);
    for &batch in batches {
        let before = (batch != Batch::Fits).then(|| (model.weights(), state(&optimizer)));
        let (loss, gradients) = model.step(batch);
        model = optimizer.step(0.01, model, gradients);
        let Some((weights, old_state)) = before else {
            loss.try_into_data().unwrap();
            continue;
        };
        assert_no_memory(loss);
        assert!(model.weights() == weights, "{batch:?} changed a weight");
        assert!(model.numbers().iter().all(|number| number.is_finite()));
        assert!(
            old_state.is_empty() || state(&optimizer) == old_state,
            "{batch:?} changed the optimizer's state"
        );
    }
    model.weights()
}

/// The tensors of the optimizer's state, by their names.
fn state(optimizer: &ModuleOptimizer) -> Vec<(String, Vec<u8>)> {
    let reader = burn_pack::Reader::from_bytes(optimizer.into_bytes().unwrap()).unwrap();
    let tensors = reader.into_tensors().unwrap().into_iter();
    let mut tensors: Vec<_> =
        tensors.map(|tensor| (tensor.name.clone(), tensor.to_bytes().unwrap().to_vec())).collect();
    // RMSProp computes this from its other two averages in each step, and never reads the old one.
    tensors.retain(|(name, _)| !name.ends_with("centered.avg"));
    tensors.sort();
    tensors
}

#[test]
fn the_usual_loop_skips_a_step_that_fails_with_each_optimizer() {
    use Batch::*;
    // With this, results share allocations on any device, as they do on CUDA.
    let printed = passes(&[("KERF_FORCE", "1")], || {
        let device = training_device();
        let momentum = || SgdConfig::new().with_momentum(Some(MomentumConfig::new().with_dampening(0.0)));
        let optimizers = [
            momentum().init(),
            AdamWConfig::new()
                .with_amsgrad(true)
                .with_grad_clipping(Some(GradientClippingConfig::Norm(0.5)))
                .init(),
            AdamConfig::new().with_weight_decay(Some(WeightDecayConfig::new(0.1))).init(),
            RmsPropConfig::new().with_centered(true).init(),
            LionConfig::new().init(),
            burn_kerf::adamw(&AdamWConfig::new()),
        ];
        for optimizer in optimizers {
            let batches = [TooLarge, Fits, Fits, Fits, Spoiled, Fits, SpoiledInBackward, TooLarge, Fits];
            assert!(train(&device, optimizer, &batches).iter().all(|weight| weight.is_finite()));
        }
        assert_eq!(burn_kerf::report().skipped_steps, 6 * 4);

        // SGD counts no steps, so it ends where it would have without those batches.
        let [disturbed, expected] = [&[Spoiled, Fits, TooLarge, Fits, Spoiled, Fits][..], &[Fits; 3]]
            .map(|batches| train(&device, momentum().init(), batches));
        let allowed = if has_cuda() { 1e-2 } else { 1e-5 };
        assert!(disturbed.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() <= allowed));
    });
    assert!(printed.contains("Kerf skipped an optimizer step"), "{printed}");
}

#[test]
fn a_failure_that_the_program_has_handled_skips_no_later_step() {
    passes(&[], || {
        let (device, mut optimizer) = (training_device(), SgdConfig::new().init());
        let model = Model::new(&device);
        let (before, (failed_loss, _failed_gradients)) = (model.numbers(), model.step(Batch::TooLarge));
        assert_no_memory(failed_loss.clone());
        let (loss, gradients) = model.step(Batch::Fits);
        let model = optimizer.step(0.01, model, gradients);
        loss.try_into_data().unwrap();
        assert!(model.numbers() != before && burn_kerf::report().skipped_steps == 0);

        // This looks like an update, but is no function of a gradient.
        let x = ones(4, false, &device);
        assert_no_memory((x - ones(4, true, &device) * 0.1).flatten(0, 1));
    });
}

#[test]
fn one_failed_batch_skips_a_step_of_accumulated_gradients() {
    passes(&[], || {
        let (device, mut sum) = (training_device(), GradientsAccumulator::new());
        let model = Model::new(&device);
        let weight = |model: &Model| model.layers[0].weight.val().into_data();
        let before = weight(&model);
        for batch in [Batch::Fits, Batch::TooLarge, Batch::Fits] {
            sum.accumulate(&model, model.step(batch).1);
        }
        let model = AdamWConfig::new().init().step(0.01, model, sum.grads());
        assert!(weight(&model) == before && model.numbers().iter().all(|weight| weight.is_finite()));
        assert_eq!(burn_kerf::report().skipped_steps, 1);
    });
}

fn output(loss: Tensor<1>) -> RegressionOutput {
    let nothing = Tensor::zeros([1, 1], &loss.device());
    RegressionOutput::new(loss, nothing.clone(), nothing)
}

/// The model that burn-train last gave a step.
static LAST_GIVEN: Mutex<Option<Model>> = Mutex::new(None);

impl TrainStep for Model {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, batch: Batch) -> TrainOutput<RegressionOutput> {
        *LAST_GIVEN.lock().unwrap() = Some(self.clone());
        let (loss, grads) = Model::step(self, batch);
        TrainOutput { grads, item: output(loss) }
    }
}

impl InferenceStep for Model {
    type Input = Batch;
    type Output = RegressionOutput;

    fn step(&self, _: Batch) -> RegressionOutput {
        output(self.last.val().sum())
    }
}

struct Batches;

impl Batcher<Batch, Batch> for Batches {
    fn batch(&self, items: Vec<Batch>, _: &Device) -> Batch {
        items[0]
    }
}

#[test]
fn burn_train_stops_with_the_error_and_a_whole_model() {
    passes(&[], || {
        let device = training_device();
        let train = |batches: &[Batch]| {
            let loader = |batches: &[Batch]| {
                DataLoaderBuilder::new(Batches).batch_size(1).build(InMemDataset::new(batches.to_vec()))
            };
            let folder = tempfile::tempdir().unwrap();
            let training = SupervisedTraining::new(folder.path(), loader(batches), loader(&[Batch::Fits]));
            let learner = Learner::new(Model::new(&device), AdamWConfig::new().init(), 1e-2);
            training
                .metric_train_numeric(LossMetric::new())
                .with_application_logger(None)
                .num_epochs(1)
                .launch(learner)
        };
        // Two runs may end their windows in other places, and so differ in their last bits.
        let (whole, failed) = (train(&[Batch::Fits; 2]), train(&[Batch::Fits, Batch::Fits, Batch::TooLarge]));
        let error = failed.error.expect("training went on").to_string();
        assert!(error.contains("allocat") && whole.error.is_none(), "{error}");
        let (weights, before) = (failed.model.weights(), LAST_GIVEN.lock().unwrap().take().unwrap());
        assert!(weights == before.weights() && weights != Model::new(&device).weights());
        assert!(failed.model.numbers().iter().all(|number| number.is_finite()));
    });
}
