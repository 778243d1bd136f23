//! The inside of the `kerf-profiler` command, which times, verifies and explains Kerf's kernels.
//!
//! The command line and the JSON that it writes are stable. This library is not: it is here for Kerf's
//! own tests.

mod attention;
mod bench;
mod burn_jobs;
mod burst;
mod cards;
mod compile;
mod convolution;
mod device;
mod explain;
mod fit;
mod layer;
mod names;
mod problem;
mod progress;
mod results;
mod shapes;
mod sheet;
mod verify;

use clap::{Parser, Subcommand};
use cubecl::config::{CubeClRuntimeConfig, RuntimeConfig};
#[doc(hidden)]
pub use device::DeviceName;
use names::named;
use progress::progress_bar;

/// Times Kerf beside cuBLAS, and verifies every result.
#[derive(Parser)]
#[command(name = "kerf-profiler", version, args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    bench: bench::Options,
}

#[derive(Subcommand)]
enum Command {
    /// Run the correctness suite on a device.
    Verify(verify::Options),
    /// Print a shape's plan, and why it was chosen.
    Explain(explain::Options),
    /// Fit the cost model's coefficients to sweeps. Needs no GPU.
    Fit(fit::Options),
    /// Time a job through Burn.
    Burn(burn_jobs::Options),
    /// Time fused attention, forward and backward.
    Attention(attention::Options),
    /// Time convolutions and their gradients.
    Convolution(convolution::Options),
    /// Time products with int8 and int4 weights.
    Quantized(bench::quantized::Options),
    /// Time some shapes as one group.
    Grouped(bench::grouped::Options),
    /// Compile each CUDA kernel family with NVRTC and ptxas, and fail on spills. Needs no GPU.
    Compile(compile::Options),
}

/// Runs the command that the process's arguments describe.
#[doc(hidden)]
pub fn run() -> anyhow::Result<()> {
    let cli = Cli::parse();
    // A job through Burn starts as an application does.
    if !matches!(cli.command, Some(Command::Burn(_))) {
        let mut settings = CubeClRuntimeConfig::from_current_dir().override_from_env();
        // Kerf hands its kernels to CubeCL through this cache.
        settings.compilation.cache = true;
        CubeClRuntimeConfig::set(settings);
    }
    match cli.command {
        None => bench::run(&cli.bench),
        Some(Command::Verify(options)) => verify::run(&options),
        Some(Command::Explain(options)) => explain::run(&options),
        Some(Command::Fit(options)) => fit::run(&options),
        Some(Command::Burn(options)) => burn_jobs::run(&options),
        Some(Command::Attention(options)) => attention::run(&options),
        Some(Command::Convolution(options)) => convolution::run(&options),
        Some(Command::Quantized(options)) => bench::quantized::run(&options),
        Some(Command::Grouped(options)) => bench::grouped::run(&options),
        Some(Command::Compile(options)) => compile::run(&options),
    }
}
