//! `kerf-profiler verify`: the correctness suite.
//!
//! | File | Job |
//! |---|---|
//! | `family`, `group` | what is covered, and the unit that is reported |
//! | `case`, `launch` | runs one problem under many plans, inside guards, against f64 |
//! | `views`, `tail`, `epilogues` | the layouts and the epilogues that cases are made of |
//! | `tiles` | every main loop, tile, layout and schedule, at its edges |
//! | `thin` | the matrix-vector loop |
//! | `convolutions` | each direction of a convolution, on every main loop |
//! | `quantized` | quantized weights |
//! | `fp8` | operands of FP8, and their scales |
//! | `grouped` | several products in one launch |
//! | `precision` | real-valued data, and the promises of each f32 policy |
//! | `faults` | the kinds of fault that users of other GEMMs have reported |
//! | `random` | seeded random problems |

mod case;
mod convolutions;
pub(crate) mod epilogues;
mod family;
mod faults;
mod fp8;
mod group;
mod grouped;
mod launch;
mod precision;
mod quantized;
mod random;
mod tail;
mod thin;
mod tiles;
mod views;

use crate::{DeviceName, progress_bar};
use anyhow::{Context, Result, ensure};
use clap::Args;
use cubecl::prelude::Client;
use family::Family;
use group::Group;
use kerf_gemm::Device;
use std::{num::NonZeroUsize, process::Command};

/// What to verify.
#[derive(Args, Clone)]
pub struct Options {
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    pub device: DeviceName,
    /// Only the groups whose name contains one of these, separated by commas.
    #[arg(long, value_delimiter = ',')]
    pub filter: Vec<String>,
    /// How many random problems to run.
    #[arg(long, default_value_t = 1000)]
    pub random: usize,
    /// The seed of the random problems.
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// Processes to share the groups among, since compiling takes most of the time [default: one for each core]
    #[arg(long)]
    pub jobs: Option<NonZeroUsize>,
    /// Which of the jobs this process is.
    #[arg(long, hide = true)]
    pub job: Option<usize>,
}

/// Runs the suite, and fails if any group does.
pub fn run(options: &Options) -> Result<()> {
    let jobs = options.jobs.unwrap_or(std::thread::available_parallelism()?).get();
    let client = options.device.client()?;
    let device = Device::of(&client);
    let (families, absent): (Vec<_>, Vec<_>) =
        Family::all().into_iter().partition(|family| family.runs_on(&device));
    let mut groups: Vec<_> = [
        tiles::groups(&families),
        thin::groups(&families),
        epilogues::groups(&families),
        convolutions::groups(&families, options.random, options.seed),
        quantized::groups(&families),
        fp8::groups(&device),
        grouped::groups(&families),
        precision::groups(&families),
        faults::groups(&families, &client),
        random::groups(&families, options.random, options.seed),
    ]
    .into_iter()
    .flatten()
    .collect();
    groups.retain(|group| {
        options.filter.is_empty() || options.filter.iter().any(|part| group.name.contains(part))
    });
    ensure!(!groups.is_empty(), "no group for this device has such a name");

    if let Some(job) = options.job {
        return run_groups(&client, groups.into_iter().skip(job).step_by(jobs).collect(), false);
    }
    println!("verifying {} groups on {}", groups.len(), client.properties().identity.name);
    absent.iter().for_each(|family| println!("ignored  {family}: this device cannot run it"));
    let count = groups.len();
    if jobs == 1 {
        run_groups(&client, groups, true)?;
    } else {
        run_in_processes(jobs.min(count), options)?;
    }
    println!("all {count} groups passed");
    Ok(())
}

fn run_groups(client: &Client, groups: Vec<Group>, shows_bar: bool) -> Result<()> {
    let progress = if shows_bar { progress_bar(groups.len()) } else { indicatif::ProgressBar::hidden() };
    let mut failures = 0;
    for group in progress.wrap_iter(groups.iter()) {
        progress.set_message(group.name.clone());
        let started = std::time::Instant::now();
        let result = (group.run)(client).and_then(|launches| {
            Some(launches).filter(|&launches| launches > 0).context("it launched nothing")
        });
        failures += usize::from(result.is_err());
        progress.suspend(|| match result {
            Ok(launches) => println!(
                "ok       {} ({launches} launches, {:.0} s)",
                group.name,
                started.elapsed().as_secs_f64()
            ),
            Err(error) => println!("FAILED   {}: {error:#}", group.name),
        });
    }
    progress.finish_and_clear();
    ensure!(failures == 0, "{failures} of {} groups failed", groups.len());
    Ok(())
}

/// A case has only a few kernels to compile together, and a fault on the device ends all work of its process.
fn run_in_processes(jobs: usize, options: &Options) -> Result<()> {
    let start = |job: usize| {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("verify").args(options.filter.iter().map(|part| format!("--filter={part}")));
        command.args([
            format!("--device={}", options.device),
            format!("--random={}", options.random),
            format!("--seed={}", options.seed),
        ]);
        command.args([format!("--jobs={jobs}"), format!("--job={job}")]).spawn()
    };
    let children = (0..jobs).map(start).collect::<Result<Vec<_>, _>>()?;
    let statuses = children.into_iter().map(|mut child| child.wait()).collect::<Result<Vec<_>, _>>()?;
    ensure!(statuses.iter().all(|status| status.success()), "verification failed");
    Ok(())
}
