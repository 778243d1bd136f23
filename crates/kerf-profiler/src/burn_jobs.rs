//! `kerf-profiler burn`: whole jobs through Burn, timed by the host's clock as a user would see them.

use crate::{DeviceName, named, shapes::Shape};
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
use cubecl::logging::{LaunchObservation, LaunchObserver, TimingMethod, TimingRequest};
use kerf_gemm::DType;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

/// Set KERF_MATMUL=off for stock Burn, or KERF_FUSION=off for Kerf without epilogues.
#[derive(Args)]
pub struct Options {
    #[command(subcommand)]
    job: Job,
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, global = true, default_value = "auto")]
    device: DeviceName,
    /// bf16, f16 or f32.
    #[arg(long, global = true, default_value = "bf16", value_parser = named::<DType>())]
    dtype: DType,
    /// Afterwards, time one more call kernel by kernel.
    #[arg(long, global = true)]
    by_kernel: bool,
}

#[derive(Subcommand)]
enum Job {
    /// `a.matmul(b)`.
    Matmul {
        /// MxNxK.
        shape: Shape,
    },
    /// `gelu(linear(x))`.
    LinearGelu {
        /// MxNxK.
        shape: Shape,
    },
    /// A training step of a pre-norm transformer encoder, with a mean-square loss and AdamW.
    Train(Training),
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
    /// Afterwards, take this many more steps, and print host and device memory along the way.
    #[arg(long, default_value_t = 0)]
    soak: usize,
}

const NORMAL: Distribution = Distribution::Normal(0.0, 1.0);

pub fn run(options: &Options) -> Result<()> {
    burn_kerf::install()?;
    let mut device = options.device.burn()?;
    let float = match options.dtype {
        DType::BF16 => FloatDType::BF16,
        DType::F16 => FloatDType::F16,
        DType::F32 => FloatDType::F32,
        other => bail!("Burn jobs run in bf16, f16 or f32, not {other}"),
    };
    device.configure((float, IntDType::I32))?;
    println!("{} in {}", options.device.client()?.properties().identity.name, options.dtype);

    match &options.job {
        Job::Matmul { shape } => {
            let (a, b) = (
                Tensor::<2>::random([shape.m, shape.k], NORMAL, &device),
                Tensor::<2>::random([shape.k, shape.n], NORMAL, &device),
            );
            time(&device, options, || a.clone().matmul(b.clone()))?;
        }
        Job::LinearGelu { shape } => {
            let (x, linear) = (
                Tensor::<2>::random([shape.m, shape.k], NORMAL, &device),
                LinearConfig::new(shape.k, shape.n).init(&device),
            );
            time(&device, options, || gelu(linear.forward(x.clone())))?;
        }
        Job::Train(training) => train(&device.autodiff(), options, training)?,
    }
    println!("{}", burn_kerf::report());
    Ok(())
}

fn train(device: &Device, options: &Options, training: &Training) -> Result<()> {
    let Training { batch, tokens, width, layers, soak } = *training;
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
    let x = Tensor::<3>::random([batch, tokens, width], NORMAL, device);
    let mut step = || {
        let current = model.take().expect("each step puts the model back");
        let loss = current.forward(TransformerEncoderInput::new(x.clone())).square().mean();
        let gradients = GradientsParams::from_grads(loss.backward(), &current);
        model = Some(optimizer.step(1e-3, current, gradients));
        loss.inner()
    };
    let losses = time(device, options, &mut step)?;
    println!(
        "loss: {:.4} at first, {:.4} at last",
        losses.0.into_scalar::<f32>(),
        losses.1.into_scalar::<f32>()
    );

    // Sampled whenever Burn finishes a block of operations would be exact. The pool's size is its high-water mark.
    let device_mib = || device.memory_pool_usage().map_or(0, |usage| usage.bytes_reserved >> 20);
    println!("peak device memory: {} MiB", device_mib());
    for done in 1..=soak {
        step();
        if done % soak.div_ceil(10) == 0 {
            device.sync()?;
            let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
            let host =
                status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap_or("unknown").trim();
            println!("after {done} more steps: host {host}, device {} MiB", device_mib());
        }
    }
    Ok(())
}

/// Prints the time of the first call, and the median over bursts of later ones. Returns the first and last results.
fn time<T>(device: &Device, options: &Options, mut call: impl FnMut() -> T) -> Result<(T, T)> {
    const BURST_SECONDS: f64 = 0.02;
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
    burst(3)?;
    let calls = ((BURST_SECONDS / burst(3)?.0) as usize).clamp(3, 2000);
    let (_, last) = burst(calls)?;
    let mut times = Vec::new();
    for _ in 0..7 {
        std::thread::sleep(Duration::from_millis(100));
        times.push(burst(calls)?.0 * 1e6);
    }
    let timing = crate::bench::Timing::of(times);
    println!(
        "first call {first_seconds:.1} s, then {:.1} us each (spread {:.1}%)",
        timing.median,
        100.0 * timing.spread
    );

    if options.by_kernel {
        let kernels = Arc::new(KernelTimes::default());
        let observation = LaunchObservation::new(kernels.clone());
        burst(1)?;
        drop(observation);
        kernels.print();
    }
    Ok((first, last))
}

/// Launches and their time, by kernel.
#[derive(Default)]
struct KernelTimes(Mutex<HashMap<&'static str, (usize, Duration)>>);

impl LaunchObserver for KernelTimes {
    fn launched(&self, _: &'static str) {}

    fn timing(&self) -> TimingRequest {
        TimingRequest::Resolved
    }

    fn timed(&self, kernel: &'static str, duration: Duration, _: TimingMethod) {
        let mut kernels = self.0.lock().expect("no holder of the lock panics");
        let (launches, total) = kernels.entry(kernel).or_default();
        *launches += 1;
        *total += duration;
    }
}

impl KernelTimes {
    fn print(&self) {
        let mut kernels: Vec<_> = self.0.lock().expect("no holder of the lock panics").drain().collect();
        kernels.sort_by_key(|(_, (_, total))| std::cmp::Reverse(*total));
        for (kernel, (launches, total)) in kernels {
            let name = kernel.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(kernel);
            println!("{:>10.0} us {launches:>6} launches  {name}", total.as_secs_f64() * 1e6);
        }
    }
}
