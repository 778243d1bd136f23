//! The book's tutorial: checks and times each chapter's kernel, and draws the chapters' pictures.

mod figures;
mod problem;
mod steps;

use anyhow::{Context, Result, bail};
use burn::tensor::{Device, FloatDType, IntDType};
use clap::{Parser, ValueEnum};
use cubecl::prelude::Client;
use kerf_examples::{choices::DeviceName, say};
use kerf_gemm::DType;
use problem::Problem;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::{
    num::NonZeroU16,
    path::PathBuf,
    time::{Duration, Instant},
};
use steps::{Launch, Step};

/// More than one tile along each axis, and a whole number of none.
const RAGGED: [usize; 3] = [135, 150, 41];
const BURST: Duration = Duration::from_millis(20);
const ROUNDS: usize = 5;

/// Checks the kernels of the book's tutorial against the host, and prints the speed of each.
#[derive(Parser)]
struct Options {
    /// [default: all]
    #[arg(value_enum, ignore_case = true)]
    steps: Vec<Step>,
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// M, N and K of the timed problem [default: 4096 on CUDA, 256 on wgpu]
    #[arg(long)]
    size: Option<NonZeroU16>,
    /// Run nothing, and draw the pictures into this folder.
    #[arg(long, value_name = "FOLDER", exclusive = true)]
    figures: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(folder) = &options.figures {
        return figures::draw(folder);
    }
    burn_kerf::install()?;
    let mut device = options.device.open()?;
    let client = match options.device {
        DeviceName::Cuda(index) => cubecl::Device::cuda(index)?.client(),
        DeviceName::Wgpu(None) => cubecl::Device::wgpu(Default::default())?.client(),
        other => bail!("the tutorial runs on cuda, cuda:INDEX or wgpu, and not on {other}"),
    };
    let has_tensor_cores = kerf_gemm::Device::of(&client).has_tensor_core_kernels();
    device.configure((if has_tensor_cores { FloatDType::BF16 } else { FloatDType::F32 }, IntDType::I32))?;
    let size =
        options.size.map_or(if client.name() == "cuda" { 4096 } else { 256 }, |size| size.get().into());

    let steps = if options.steps.is_empty() { Step::value_variants() } else { &options.steps };
    for &step in steps {
        let name = step.to_possible_value().expect("no step is hidden");
        let dtype = if has_tensor_cores && step.can_use_tensor_cores() { DType::BF16 } else { DType::F32 };
        let outcome = run(step, &client, &device, dtype, size).with_context(|| name.get_name().to_owned())?;
        say!("{}: {outcome}", name.get_name());
    }
    if steps.contains(&Step::Burn) {
        say!("{}", burn_kerf::report());
    }
    Ok(())
}

fn run(step: Step, client: &Client, device: &Device, dtype: DType, size: usize) -> Result<String> {
    let mut random = StdRng::seed_from_u64(0);
    let exact = Problem::new(client, dtype, RAGGED, || random.random_range(-2i8..=2).into());
    let found = match step.prepare(&exact, device) {
        Err(reason) => return Ok(format!("ignored, because {reason}")),
        Ok(launch) => match launch()? {
            Some(tensor) => tensor.try_into_data_as::<f32>()?.as_slice()?.to_vec(),
            None => exact.read_c()?,
        },
    };
    exact.check(&found, |product, bias| step.expected(product, bias))?;

    let timed = Problem::new(client, dtype, [size; 3], || random.random_range(-1.0..1.0));
    let seconds = time(&step.prepare(&timed, device)?, client, device)?;
    let gflops = 2e-9 * (size as f64).powi(3) / seconds;
    let speed =
        if gflops < 1e3 { format!("{gflops:.2} GFLOP/s") } else { format!("{:.1} TFLOP/s", gflops / 1e3) };
    let card = &client.properties().identity.name;
    Ok(format!("{speed} in {dtype} at {size} x {size} x {size}, on {card}"))
}

/// The seconds that a launch takes: the median over bursts, by the host's clock.
fn time(launch: &Launch, client: &Client, device: &Device) -> Result<f64> {
    let burst = |launches: usize| {
        let started = Instant::now();
        // Burn may skip the work for a result that is dropped.
        let _results = (0..launches).map(|_| launch()).collect::<Result<Vec<_>>>()?;
        device.sync()?;
        cubecl::future::block_on(client.sync())?;
        anyhow::Ok(started.elapsed())
    };
    burst(1)?;
    let mut launches = 1;
    while burst(launches)? < BURST / 2 {
        launches *= 2;
    }
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        // A rest keeps the card from lowering its clock.
        std::thread::sleep(5 * BURST);
        rounds.push(burst(launches)?);
    }
    rounds.sort();
    Ok(rounds[ROUNDS / 2].as_secs_f64() / launches as f64)
}
