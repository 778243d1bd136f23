//! Trains a small character-level GPT, and prints a sample of what it learned.
//!
//! Only `main` knows about Kerf. The model and its training are ordinary Burn.

mod devices;
mod model;
mod text;

use anyhow::{Result, anyhow, ensure};
use burn::{
    data::{dataloader::DataLoaderBuilder, dataset::InMemDataset},
    optim::AdamWConfig,
    prelude::*,
    train::{Learner, SupervisedTraining, metric::LossMetric},
};
use clap::Parser;
use devices::Devices;
use kerf_examples::{choices::Backend, progress::Progress, say};
use model::{Gpt, HEAD_WIDTH};
use rand::{SeedableRng, rngs::StdRng};
use std::{num::NonZeroUsize, path::PathBuf};
use text::{Text, Windows};

const DEFAULT_TEXT: &str = include_str!("../../../../LICENSE-APACHE");
const LEARNING_RATE: f64 = 2e-3;

/// Trains a small GPT on a text, and prints a sample. The defaults suit the device.
#[derive(Parser)]
struct Options {
    /// A UTF-8 text to learn [default: the Apache licence]
    #[arg(long, value_name = "FILE")]
    text: Option<PathBuf>,
    /// Whose matmul kernels to use.
    #[arg(long, value_enum, ignore_case = true, default_value = "kerf")]
    backend: Backend,
    #[command(flatten)]
    devices: Devices,
    /// [default: 600 on CUDA, 200 elsewhere]
    #[arg(long)]
    steps: Option<NonZeroUsize>,
    /// Attention heads, each 32 wide [default: 8 on CUDA, 2 elsewhere]
    #[arg(long)]
    heads: Option<NonZeroUsize>,
    /// [default: 4 on CUDA, 1 elsewhere]
    #[arg(long)]
    layers: Option<NonZeroUsize>,
    /// The characters that the model sees at once [default: 128 on CUDA, 32 elsewhere]
    #[arg(long)]
    context: Option<NonZeroUsize>,
    /// The windows of text that each device takes in a step [default: 32 on CUDA, 16 elsewhere]
    #[arg(long)]
    batch: Option<NonZeroUsize>,
    /// The characters to sample at the end.
    #[arg(long, default_value_t = 300)]
    sample: usize,
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let source = match &options.text {
        Some(path) => kerf_examples::text::read(path)?,
        None => DEFAULT_TEXT.split_whitespace().collect::<Vec<_>>().join(" "),
    };
    if options.backend == Backend::Kerf {
        burn_kerf::install()?;
    }

    let devices = options.devices.open()?;
    let device = &devices[0];

    let size = |given: Option<NonZeroUsize>, on_cuda, elsewhere| {
        given.map_or(if options.devices.are_cuda() { on_cuda } else { elsewhere }, NonZeroUsize::get)
    };
    let (steps, batch, context) =
        (size(options.steps, 600, 200), size(options.batch, 32, 16), size(options.context, 128, 32));
    let (heads, layers) = (size(options.heads, 8, 2), size(options.layers, 4, 1));
    let text = Text::new(&source);
    ensure!(
        text.len() > context,
        "the text has {} characters, but a context of {context} needs more",
        text.len()
    );
    say!(
        "Training {layers} layers of width {} on {} characters, on {} in {:?}.",
        heads * HEAD_WIDTH,
        text.len(),
        options.devices.describe(&devices),
        options.devices.dtype()
    );
    say!("The first step compiles kernels, and Burn tunes its reductions.");

    let mut random = StdRng::seed_from_u64(options.seed);
    // Each backend draws other numbers from a seed, so the CPU draws the first weights for all of them.
    let (new, cpu) =
        (|device: &Device| Gpt::new(text.alphabet_size(), context, heads, layers, device), Device::flex());
    cpu.seed(options.seed);
    let model = new(&device.clone().autodiff()).load_record(new(&cpu).into_record().cast_to_module_dtype());
    let mut loader = |count| {
        let windows = InMemDataset::new(text.windows(count, context + 1, &mut random));
        DataLoaderBuilder::new(Windows).batch_size(batch).build(windows)
    };
    let logs = tempfile::tempdir()?;
    let trained = SupervisedTraining::new(&logs, loader(steps * devices.len() * batch), loader(batch))
        .with_training_strategy(options.devices.strategy(&devices).into())
        .metric_train_numeric(LossMetric::new())
        .metric_valid_numeric(LossMetric::new())
        .renderer(Box::new(Progress::new(0..1, steps, devices.len())))
        .with_application_logger(None)
        .num_epochs(1)
        .launch(Learner::new(model, AdamWConfig::new().init(), LEARNING_RATE));
    if let Some(error) = trained.error {
        return Err(anyhow!("training failed: {error}"));
    }

    let prompt = text.windows(1, context, &mut random).remove(0);
    say!("\n{}", text.decode(&trained.model.sample(prompt, options.sample, &mut random, device)?));
    if options.backend == Backend::Kerf {
        devices.iter().try_for_each(Device::sync)?;
        say!("\n{}", burn_kerf::report());
    }
    Ok(())
}
