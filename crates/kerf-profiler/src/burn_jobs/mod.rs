//! `kerf-profiler burn`: whole jobs through Burn, timed by the host's clock as a user would see them.

mod activity;
mod bandwidth;
mod matmuls;
mod models;
mod observers;
mod programs;
mod unseen;

use crate::{
    DeviceName,
    cards::Card,
    named,
    shapes::{Shape, ShapeOptions},
};
use anyhow::{Result, bail, ensure};
use burn::{
    nn::{
        LinearConfig,
        transformer::{TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput},
    },
    optim::{AdamWConfig, GradientsParams},
    prelude::*,
    tensor::{Distribution, FloatDType, IntDType, activation::gelu},
};
use clap::{Args, Subcommand};
use cubecl::logging::LaunchObservation;
use kerf_core::compile::statistics;
use kerf_gemm::DType;
use observers::{Launches, PeakMemory};
use std::{
    hash::{DefaultHasher, Hasher},
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

/// Set KERF_MATMUL=off for stock Burn, or KERF_FUSION=off for only its GEMMs.
#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    job: Job,
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, global = true, default_value = "auto")]
    device: DeviceName,
    /// bf16, f16 or f32 [default: bf16, or f32 on a device without it]
    #[arg(long, global = true, value_parser = named::<DType>())]
    dtype: Option<DType>,
    /// Make only two calls, as a sanitizer needs.
    #[arg(long, global = true)]
    untimed: bool,
    /// Afterwards, time one more call kernel by kernel.
    #[arg(long, global = true)]
    by_kernel: bool,
    /// After `model` on CUDA, list each launch of a step with its time on the GPU.
    #[arg(long, global = true)]
    timeline: bool,
    /// Afterwards, time the compiles of the CUDA kernels that Kerf launched: each alone, and all together.
    #[arg(long, global = true)]
    compile_again: bool,
    /// After `train` or `model`, take this many more steps, and print host and device memory along the way.
    #[arg(long, global = true, default_value_t = 0)]
    soak: usize,
}

#[derive(Subcommand)]
enum Job {
    /// `a.matmul(b)`.
    Matmul {
        /// MxNxK.
        shape: Shape,
    },
    /// The same for each of a list of shapes, as CSV.
    Matmuls(ShapeOptions),
    /// `gelu(linear(x))`.
    LinearGelu {
        /// MxNxK.
        shape: Shape,
    },
    /// A training step of a pre-norm transformer encoder, with a mean-square loss and AdamW.
    Train(Training),
    /// A step of a whole model, with random weights. `bert`, `decode`, `whisper` and `yolo` infer, and the others train.
    Model {
        /// Such as gpt:8x1024x768x12x50257. Any other word lists the forms.
        model: models::Spec,
        #[command(flatten)]
        additions: models::Additions,
    },
    /// `varlen` at 200 lengths that it has never had, and then at their mean.
    Unseen {
        /// Such as varlen:32x256x768x12x24, which has had 24 lengths.
        model: models::Spec,
    },
    /// The programs that a card would run for a step of a model. That card need not be here.
    Programs {
        /// As for `model`.
        model: models::Spec,
        /// Such as h100 or rtx4090.
        #[arg(long)]
        card: Card,
        #[command(flatten)]
        additions: models::Additions,
    },
    /// How fast norms, softmax, cross-entropy and AdamW move their bytes, beside a copy.
    Bandwidth,
}

#[derive(Args)]
struct Training {
    #[arg(long, default_value_t = 8)]
    batch: usize,
    #[arg(long, default_value_t = 1024)]
    tokens: usize,
    /// A multiple of 64, which is the width of a head.
    #[arg(long, default_value_t = 768)]
    width: usize,
    #[arg(long, default_value_t = 12)]
    layers: usize,
    /// Afterwards, take a step at each of this many shorter lengths, and count the kernels that they compile.
    #[arg(long, default_value_t = 0)]
    lengths: usize,
}

const NORMAL: Distribution = Distribution::Normal(0.0, 1.0);

pub fn run(options: &Options) -> Result<()> {
    if let Job::Programs { card, .. } = options.job {
        programs::simulate(card);
    }
    let replays = matches!(options.job, Job::Model { additions, .. } | Job::Programs { additions, .. } if additions.jit);
    burn_kerf::Config::default().with_jit(replays).install()?;
    let mut device = options.device.burn()?;
    let default = if device.supports_dtype(FloatDType::BF16) { DType::BF16 } else { DType::F32 };
    let dtype = options.dtype.unwrap_or(default);
    let float = match dtype {
        DType::BF16 => FloatDType::BF16,
        DType::F16 => FloatDType::F16,
        DType::F32 => FloatDType::F32,
        other => bail!("Burn jobs run in bf16, f16 or f32, not {other}"),
    };
    ensure!(device.supports_dtype(float), "this device has no {dtype}: try --dtype {default}");
    device.configure((float, IntDType::I32))?;
    match &options.job {
        Job::Matmuls(shapes) => return matmuls::run(&device, shapes),
        Job::Programs { model, additions, .. } => return programs::print(*model, *additions, &device),
        _ => {}
    }
    println!("{} in {dtype}", options.device.client()?.properties().identity.name);

    match &options.job {
        Job::Matmul { shape } => {
            let (a, b) = (
                Tensor::<2>::random([shape.m, shape.k], NORMAL, &device),
                Tensor::<2>::random([shape.k, shape.n], NORMAL, &device),
            );
            time(&device, options, 1, || a.clone().matmul(b.clone()))?;
        }
        Job::LinearGelu { shape } => {
            let (x, linear) = (
                Tensor::<2>::random([shape.m, shape.k], NORMAL, &device),
                LinearConfig::new(shape.k, shape.n).init(&device),
            );
            time(&device, options, 1, || gelu(linear.forward(x.clone())))?;
        }
        Job::Train(training) => train(&device.autodiff(), options, training)?,
        Job::Model { model, additions } => whole_model(&device, options, *model, *additions)?,
        Job::Unseen { model } => unseen::run(*model, &device)?,
        Job::Matmuls(_) | Job::Programs { .. } => unreachable!("these print no report"),
        Job::Bandwidth => bandwidth::run(&device)?,
    }
    println!("{}", burn_kerf::report());
    if options.compile_again {
        let (kernels, slowest, together) = kerf_core::compile::time_again();
        println!(
            "{kernels} kernels compile in {together:.2?} together, and the slowest in {slowest:.2?} alone"
        );
    }
    Ok(())
}

fn whole_model(
    device: &Device,
    options: &Options,
    model: models::Spec,
    additions: models::Additions,
) -> Result<()> {
    let mut step = models::step(model, additions, device);
    let (client, mut at_first) = (options.device.client()?, None);
    let (first, last) = time(device, options, model.period(), || {
        if at_first.is_some() {
            return step();
        }
        let (result, [_, reserved]) = PeakMemory::during(&client, device, &mut step);
        at_first = Some(reserved);
        result
    })?;
    let launches = Arc::new(Launches::default());
    let observation = LaunchObservation::new(launches.clone());
    let _result = step();
    device.sync()?;
    drop(observation);
    // After the first step the pools only grow.
    let later = device.memory_pool_usage().map_or(0, |usage| usage.bytes_reserved >> 20);
    let at_first = at_first.unwrap_or(0);
    println!(
        "{} launches a step; device memory reserved: {} MiB, {at_first} in the first step and {later} later",
        launches.0.load(Relaxed),
        at_first.max(later)
    );
    if client.name() == "cuda" && !options.untimed {
        print_gpu_time(device, options, model.period(), &mut step);
    }
    if model.trains() {
        print_losses(first, last);
    }
    soak(device, options.soak, step)
}

fn print_gpu_time(device: &Device, options: &Options, steps: usize, step: &mut impl FnMut() -> Tensor<1>) {
    let work = || {
        let _results = Vec::from_iter((0..steps).map(|_| step()));
        Ok(device.sync()?)
    };
    let launches = match activity::launches(work) {
        Ok(launches) => launches,
        Err(error) => return println!("the GPU's time is not known: {error}"),
    };
    let microseconds = |launch: &activity::Launch| launch.time.as_secs_f64() * 1e6;
    println!("{:.1} us of a step on the GPU", launches.iter().map(microseconds).sum::<f64>() / steps as f64);
    for launch in launches.iter().filter(|_| options.timeline) {
        println!("{:>10.1} us {:>8} blocks  {}", microseconds(launch), launch.blocks, launch.name);
    }
}

fn print_losses(first: Tensor<1>, last: Tensor<1>) {
    println!("loss: {:.4} at first, {:.4} at last", first.into_scalar::<f32>(), last.into_scalar::<f32>());
}

fn train(device: &Device, options: &Options, training: &Training) -> Result<()> {
    let Training { batch, tokens, width, layers, lengths } = *training;
    ensure!(
        batch * tokens * layers * width > 0 && width.is_multiple_of(64),
        "every size must be positive, and the width a multiple of 64"
    );
    device.seed(1);
    let config = TransformerEncoderConfig::new(width, 4 * width, width / 64, layers)
        .with_dropout(0.0)
        .with_norm_first(true);
    let mut model: Option<TransformerEncoder> = Some(config.init(device));
    let mut optimizer = AdamWConfig::new().init();
    let mut step = |x: &Tensor<3>| {
        let current = model.take().expect("each step puts the model back");
        let loss = current.forward(TransformerEncoderInput::new(x.clone())).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        model = Some(optimizer.step(1e-3, current, gradients));
        loss.inner()
    };
    let input = |tokens| Tensor::<3>::random([batch, tokens, width], NORMAL, device);
    let x = input(tokens);
    let (first, last) = time(device, options, 1, || step(&x))?;
    print_losses(first, last);

    let (_, [in_use, _]) = PeakMemory::during(&options.device.client()?, device, || step(&x));
    println!("peak device memory in use: {in_use} MiB");

    if lengths > 0 {
        let before = statistics::kernels();
        (0..lengths).for_each(|index| _ = step(&input(tokens - (index + 1) * (tokens - 1) / (lengths + 1))));
        device.sync()?;
        println!(
            "{lengths} shorter lengths compiled {} more of Kerf's kernels",
            statistics::kernels() - before
        );
    }
    soak(device, options.soak, || step(&x))
}

/// The hash of the losses tells whether two runs with `--untimed` have the same bits.
fn soak(device: &Device, steps: usize, mut step: impl FnMut() -> Tensor<1>) -> Result<()> {
    let (mut losses, mut hash) = (Vec::new(), DefaultHasher::new());
    for done in 1..=steps {
        losses.extend(Some(step()).filter(|result| result.dims() == [1]));
        if done % steps.div_ceil(10) == 0 {
            device.sync()?;
            losses.drain(..).for_each(|loss| hash.write_u32(loss.into_scalar::<f32>().to_bits()));
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let host =
                status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown").trim();
            let reserved = device.memory_pool_usage().map_or(0, |usage| usage.bytes_reserved >> 20);
            println!(
                "after {done} more steps: host {host}, device {reserved} MiB, losses {:016x}",
                hash.finish()
            );
        }
    }
    Ok(())
}

/// Prints the time of the first call, and the median over bursts of later ones. A burst has a multiple of `period`
/// calls. Returns the first and last results.
fn time<T>(device: &Device, options: &Options, period: usize, mut call: impl FnMut() -> T) -> Result<(T, T)> {
    const BURST_SECONDS: f64 = 0.02;
    /// Bursts that take this long vary little, so fewer are taken.
    const LONG_SECONDS: f64 = 0.25;
    let mut burst = |calls: usize| {
        let started = Instant::now();
        // Results are held until the sync, or Burn could skip their work.
        let mut results: Vec<_> = (0..calls).map(|_| call()).collect();
        device.sync()?;
        anyhow::Ok((
            started.elapsed().as_secs_f64() / calls as f64,
            results.pop().expect("a burst has a call"),
        ))
    };
    device.sync()?;
    let (first_seconds, first) = burst(1)?;
    let (kerf_seconds, kernels) = (statistics::time().as_secs_f64(), statistics::kernels());
    let mut calls = 3usize.next_multiple_of(period);
    // The next calls may compile too.
    let (_, mut last) = burst(if options.untimed { 1 } else { calls })?;
    println!(
        "first call {first_seconds:.1} s, of which Kerf took {kerf_seconds:.1} s and compiled {kernels} kernels"
    );
    if options.untimed {
        return Ok((first, last));
    }
    // A short burst is mostly latency, so the length is settled in several rounds.
    let mut rounds = 7;
    for _ in 0..4 {
        let seconds;
        (seconds, last) = burst(calls)?;
        calls = ((BURST_SECONDS / seconds) as usize).clamp(3, 2000).next_multiple_of(period);
        if seconds * calls as f64 > LONG_SECONDS {
            rounds = 3;
            break;
        }
    }
    let mut times = Vec::new();
    for _ in 0..rounds {
        // This lets Burn free the last burst's results, outside the timed one.
        device.sync()?;
        std::thread::sleep(Duration::from_millis(100));
        times.push(burst(calls)?.0 * 1e6);
    }
    let timing = crate::bench::Timing::of(times);
    println!(
        "then {:.1} us each (spread {:.1}%), in bursts of {calls}",
        timing.median,
        100.0 * timing.spread
    );

    if options.by_kernel {
        println!("{}", burn_kerf::profile(device, call)?.1);
    }
    Ok((first, last))
}
