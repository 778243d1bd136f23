//! The inside of the `kerf-profiler` command, which times, verifies and explains Kerf's kernels.
//!
//! The command line and the JSON that it writes are stable. This library is not: it is here for Kerf's
//! own tests.

mod bench;
mod burn_jobs;
mod compile;
mod device;
mod explain;
mod problem;
mod shapes;
#[doc(hidden)]
pub mod verify;

use clap::{Parser, Subcommand};
#[doc(hidden)]
pub use device::DeviceName;
use indicatif::{ProgressBar, ProgressStyle};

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
    /// Time a job through Burn.
    Burn(burn_jobs::Options),
    /// Compile each CUDA kernel family with NVRTC and ptxas, and fail on spills. Needs no GPU.
    Compile(compile::Options),
}

/// Runs the command that the process's arguments describe.
#[doc(hidden)]
pub fn run() -> anyhow::Result<()> {
    let cli = Cli::parse();
    match cli.command {
        None => bench::run(&cli.bench),
        Some(Command::Verify(options)) => verify::run(&options),
        Some(Command::Explain(options)) => explain::run(&options),
        Some(Command::Burn(options)) => burn_jobs::run(&options),
        Some(Command::Compile(options)) => compile::run(&options),
    }
}

fn progress_bar(steps: usize) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {msg}").expect("the template is valid");
    ProgressBar::new(steps as u64).with_style(style)
}

/// A clap parser for an enum with strum's names, in any letter case.
fn named<T>() -> impl clap::builder::TypedValueParser<Value = T>
where
    T: strum::VariantNames + std::str::FromStr + Clone + Send + Sync + 'static,
{
    |text: &str| text.parse().map_err(|_| format!("must be one of: {}", T::VARIANTS.join(", ")))
}
