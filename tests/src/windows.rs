//! Windows repeat from step to step, since Burn keeps each one for good. Values are right wherever one ends.

use crate::{
    harness::{Run, Tolerance, compare, device, dtypes, take_turn},
    model::{Model, Trainer, tokens},
    process::passes,
};
use burn::{
    data::{
        dataloader::{DataLoaderBuilder, batcher::Batcher},
        dataset::InMemDataset,
    },
    nn::{LayerNormConfig, LinearConfig},
    optim::{AdamWConfig, GradientsAccumulator},
    prelude::*,
    tensor::{DType, activation::tanh},
    train::{
        ClassificationOutput, InferenceStep, Learner, SupervisedTraining, TrainOutput, TrainStep,
        metric::LossMetric,
    },
};
use burn_fusion::observer::{BlockOperations, FusionObserver};
use burn_ir::OperationIr;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::sync::Mutex;

/// The blocks that Burn runs.
#[derive(Default)]
pub struct Blocks(Mutex<Vec<usize>>);

impl Blocks {
    /// How many operations each had.
    pub fn lengths(&self) -> Vec<usize> {
        self.0.lock().unwrap().clone()
    }
}

impl FusionObserver for Blocks {
    fn registered(&self, _: &OperationIr) {}

    fn block_starts(&self, block: BlockOperations<'_>) {
        self.0.lock().unwrap().push(block.iter().len());
    }

    fn block_ran(&self) {}
}

/// Runs `body` in a new process. Returns the lengths of the windows that Kerf compiles after it has printed `settled`.
fn compiled_once_settled(body: impl FnOnce()) -> Vec<usize> {
    let printed = passes(&[("KERF_PRINT_PROGRAMS", "on")], || {
        let _turn = take_turn();
        body();
    });
    let lengths = |text: &str| -> Vec<usize> {
        let heads = text.lines().filter_map(|line| line.strip_prefix("Kerf compiled a window of "));
        heads.map(|head| head.split(' ').next().unwrap().parse().unwrap()).collect()
    };
    let (before, after) = printed.split_once("settled").unwrap();
    assert!(
        lengths(before).iter().any(|&length| length > 250),
        "no window had both passes: {:?}",
        lengths(before)
    );
    lengths(after)
}

fn assert_repeats(device: impl Fn() -> Device, step: impl Fn(&mut Trainer)) {
    let compiled = compiled_once_settled(|| {
        let mut trainer = Trainer::new(&device(), 2, AdamWConfig::new().init());
        for round in 0..3 {
            (0..4).for_each(|_| step(&mut trainer));
            trainer.device.sync().unwrap();
            if round == 1 {
                eprintln!("settled");
            }
        }
    });
    assert_eq!(compiled, [0; 0]);
}

#[test]
fn they_repeat_in_a_plain_loop() {
    assert_repeats(|| device().autodiff(), |trainer| drop(trainer.step()));
}

#[test]
fn they_repeat_under_gradient_checkpointing() {
    assert_repeats(|| device().autodiff().gradient_checkpointing(), |trainer| drop(trainer.step()));
}

#[test]
fn they_repeat_under_gradient_accumulation() {
    assert_repeats(
        || device().autodiff(),
        |trainer| {
            let mut sum = GradientsAccumulator::new();
            (0..3).for_each(|_| sum.accumulate(trainer.model.as_ref().unwrap(), trainer.gradients().0));
            trainer.update(sum.grads());
        },
    );
}

/// Each replica has a thread and a stream, as each device has under burn-train.
#[test]
fn they_repeat_with_replicas_on_other_threads() {
    assert_repeats(
        || device().autodiff(),
        |trainer| {
            let replica = || {
                // Two threads that share autodiff's leaves can consume each other's tape.
                let device = trainer.device.clone();
                let model = trainer.model.clone().map(|model| model.fork(&device));
                std::thread::spawn(move || {
                    Trainer { model, optimizer: AdamWConfig::new().init(), device }.gradients().0
                })
            };
            let mut sum = GradientsAccumulator::new();
            for replica in [replica(), replica()] {
                sum.accumulate(trainer.model.as_ref().unwrap(), replica.join().unwrap());
            }
            trainer.update(sum.grads());
        },
    );
}

impl InferenceStep for Model {
    type Input = Tensor<2, Int>;
    type Output = ClassificationOutput;

    fn step(&self, tokens: Tensor<2, Int>) -> ClassificationOutput {
        let (logits, loss) = self.forward(tokens.clone());
        ClassificationOutput::new(loss, logits, tokens.flatten(0, 1))
    }
}

impl TrainStep for Model {
    type Input = Tensor<2, Int>;
    type Output = ClassificationOutput;

    fn step(&self, tokens: Tensor<2, Int>) -> TrainOutput<ClassificationOutput> {
        let output = InferenceStep::step(self, tokens);
        TrainOutput::new(self, output.loss.backward(), output)
    }
}

struct Batches;

impl Batcher<usize, Tensor<2, Int>> for Batches {
    fn batch(&self, items: Vec<usize>, device: &Device) -> Tensor<2, Int> {
        if items == [SETTLED] {
            eprintln!("settled");
        }
        tokens(device)
    }
}

const SETTLED: usize = 12;

/// Its metrics read each loss on another thread. Validation comes last, and has short windows of its own.
#[test]
fn they_repeat_under_burn_train() {
    let compiled = compiled_once_settled(|| {
        let (device, folder) = (device().autodiff(), tempfile::tempdir().unwrap());
        let loader = |count| {
            DataLoaderBuilder::new(Batches)
                .batch_size(1)
                .set_device(device.clone())
                .build(InMemDataset::new((0..count).collect()))
        };
        let training = SupervisedTraining::new(folder.path(), loader(3 * SETTLED), loader(1));
        let learner = Learner::new(Model::new(2, &device), AdamWConfig::new().init(), 1e-2);
        training
            .metric_train_numeric(LossMetric::new())
            .with_application_logger(None)
            .num_epochs(1)
            .launch(learner);
    });
    assert!(compiled.iter().all(|&length| length < 250) && compiled.len() < SETTLED * 2, "{compiled:?}");
}

/// Each order of blocks would be a new window of a whole step.
#[test]
fn a_model_that_skips_blocks_at_random_stops_making_long_windows() {
    let compiled = compiled_once_settled(|| {
        let (device, mut random) = (device().autodiff(), StdRng::seed_from_u64(0));
        let blocks =
            [(); 24].map(|()| (LayerNormConfig::new(4).init(&device), LinearConfig::new(4, 4).init(&device)));
        for step in 0..160 {
            let x = blocks.iter().fold(Tensor::<2>::ones([2, 4], &device), |x, (norm, linear)| match random
                .random_range(0..4)
            {
                0 => x * 0.5,
                _ => x.clone() + linear.forward(norm.forward(x)),
            });
            let _gradients = x.sum().backward();
            device.sync().unwrap();
            if step == 119 {
                eprintln!("settled");
            }
        }
    });
    // A step has some 900 operations. Without the credit, each step would be one new window.
    let (operations, longest) = (compiled.iter().sum::<usize>(), compiled.iter().max());
    assert!(operations < 40 * 900 / 4 && longest < Some(&450), "in 40 steps: {compiled:?}");
}

#[test]
fn the_same_call_gives_the_same_bits_whatever_is_queued() {
    let _turn = take_turn();
    let (device, dtype) = (device().autodiff(), dtypes().pop().unwrap());
    let [x, w, y] = [[8, 16], [16, 16], [8, 16]]
        .map(|shape| Tensor::<2>::random(shape, Default::default(), (&device, dtype)));
    let w = w.require_grad();
    let gradient =
        || w.grad(&((x.clone().matmul(w.clone()) * 0.3 - y.clone()).square().mean()).backward()).unwrap();
    let gradients: Vec<_> = (0..12).map(|_| gradient()).collect();
    let first = gradient().into_data();
    assert!(gradients.into_iter().all(|gradient| gradient.into_data() == first));
}

/// A stack of layers with a norm each, forward and backward. `between` runs after each layer and after forward.
fn interrupted(between: impl Fn(&mut Run, usize, &Tensor<2>)) {
    compare(DType::F32, Tolerance::Rounding, |run| {
        run.autodiff();
        let (linears, norm) = ([(); 4].map(|()| run.linear(4, 4)), LayerNormConfig::new(4).init(&run.device));
        let mut x = run.tensor([6, 4]);
        for (layer, linear) in linears.iter().enumerate() {
            let normed = norm.forward(x.clone());
            between(run, 2 * layer, &normed);
            x = x + burn::tensor::activation::softmax(tanh(linear.forward(normed)), 1);
            between(run, 2 * layer + 1, &x);
        }
        let gradients = x.square().mean().backward();
        linears.iter().for_each(|linear| run.keep(linear.weight.grad(&gradients).unwrap()));
        run.keep(norm.gamma.grad(&gradients).unwrap());
    });
}

#[test]
fn a_read_at_any_point_gives_the_right_value_and_so_does_the_rest() {
    for place in 0..8 {
        interrupted(|run, here, x| {
            if here == place {
                run.read(x.clone())
            }
        });
    }
}

#[test]
fn unrelated_operations_and_tensors_that_are_kept_change_nothing() {
    interrupted(|run, _, x| {
        let unrelated = run.tensor([4]);
        drop(run.tensor([3]));
        run.keep(unrelated * 2.0 + 1.0);
        run.keep(x.clone());
    });
}
