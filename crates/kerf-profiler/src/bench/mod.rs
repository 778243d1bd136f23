//! Timing Kerf beside cuBLAS.
//!
//! Both are timed the same way: a CUDA graph of many launches, over rotating buffers, is replayed once
//! to fill the queue and once more between two device events. The two take turns, round by round.

mod cublas;
mod results;
pub(crate) mod workload;

use crate::{DeviceName, problem::ProblemOptions, progress_bar, shapes::Shape};
use anyhow::{Context, Result};
use clap::Args;
use cubecl::{future::block_on, prelude::Client};
use cublas::Cublas;
use kerf_gemm::{Device, Plan};
pub(crate) use results::Timing;
use results::{Candidate, Results, Row};
use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};
use tempfile::NamedTempFile;
use workload::Workload;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu. Only CUDA has a cuBLAS to compare with.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Also write the results to this file.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Time every candidate plan, and report how far the cost model's choice is from the best.
    #[arg(long)]
    sweep: bool,
    /// In a sweep, skip the plans that are estimated at more than this many times the choice.
    #[arg(long, value_name = "FACTOR", requires = "sweep")]
    within: Option<f64>,
    /// The turns that each side gets. The median is reported.
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

/// How long a graph should run, in the comparison and in a sweep.
const BURST_MICROSECONDS: f64 = 1500.0;
const SWEEP_BURST_MICROSECONDS: f64 = 300.0;
/// The rest before each burst, so that one side does not inherit the other's heat.
const PAUSE: std::time::Duration = std::time::Duration::from_millis(8);

pub fn run(options: &Options) -> Result<()> {
    let shapes = options.problem.shapes()?;
    // Trying the folder now makes a bad path cost nothing.
    options.json.as_deref().map(file_beside).transpose()?;
    let client = options.device.client()?;
    let cublas = match options.device {
        DeviceName::Cuda(index) => Some(Cublas::new(index)?),
        DeviceName::Wgpu => None,
    };

    let mut results = Results::new(&client, &options.problem);
    let progress = progress_bar(shapes.len());
    let outcome = shapes.iter().try_for_each(|shape| {
        progress.set_message(shape.name.clone());
        results.rows.push(
            measure(shape, options, &client, cublas.as_ref())
                .with_context(|| format!("at the shape {}", shape.name))?,
        );
        progress.inc(1);
        anyhow::Ok(())
    });
    progress.finish_and_clear();

    // What was measured before a failure is kept.
    if !results.rows.is_empty() {
        println!("{results}");
        if let Some(path) = &options.json {
            let staged = file_beside(path)?;
            std::fs::write(&staged, serde_json::to_vec_pretty(&results)?)?;
            staged.persist(path).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    outcome
}

/// A temporary file that can replace `path` in one step.
fn file_beside(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    NamedTempFile::new_in(folder).with_context(|| format!("cannot write {}", path.display()))
}

fn measure(shape: &Shape, options: &Options, client: &Client, cublas: Option<&Cublas>) -> Result<Row> {
    let problem = options.problem.problem(shape);
    let plans = options.problem.plans(&problem, &Device::of(client))?;
    let chosen = &plans[0];
    let workload = Workload::new(client, problem, cublas.map_or(0, |cublas| 2 * cublas.l2_bytes))?;
    let launches = workload.launches(chosen, BURST_MICROSECONDS);
    let peer = cublas
        .map(|cublas| cublas.record(shape, &options.problem, &workload, launches))
        .transpose()?
        .flatten();

    let graph = record(client, &workload, chosen, launches)?;
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds.get() {
        std::thread::sleep(PAUSE);
        ours.push(replay(client, &graph)? / launches as f64);
        if let Some(peer) = &peer {
            std::thread::sleep(PAUSE);
            theirs.push(peer.replay()? / launches as f64);
        }
    }
    let errors = workload.check_samples(peer.is_some())?;
    let check = || {
        if peer.is_some() { workload.compare_with_peer() } else { workload.check_samples(false).map(drop) }
    };
    check()?;

    let mut candidates = Vec::new();
    let worth_timing = |plan: &&Plan| {
        options.sweep
            && options.within.is_none_or(|factor| {
                plan.estimated_microseconds() <= factor.max(1.0) * chosen.estimated_microseconds()
            })
    };
    for plan in plans.iter().filter(worth_timing) {
        let launches = workload.launches(plan, SWEEP_BURST_MICROSECONDS);
        let graph = record(client, &workload, plan, launches)?;
        let us = replay(client, &graph)?.min(replay(client, &graph)?) / launches as f64;
        check().with_context(|| format!("with the plan {plan}"))?;
        candidates.push(Candidate {
            kernel: plan.to_string(),
            us,
            estimated_us: plan.estimated_microseconds(),
        });
    }
    let row = Row::new(
        shape,
        chosen,
        Timing::of(ours),
        peer.is_some().then(|| Timing::of(theirs)),
        errors,
        candidates,
    );
    drop((graph, peer, workload));
    client.memory_cleanup()?;
    Ok(row)
}

/// A graph of `launches` launches. The outputs are poisoned once it is recorded.
fn record(
    client: &Client,
    workload: &Workload,
    plan: &Plan,
    launches: usize,
) -> Result<cubecl::client::Graph> {
    client.graph_prepare()?;
    (0..launches).try_for_each(|launch| workload.launch(plan, launch))?;
    client.start_capture()?;
    (0..launches).try_for_each(|launch| workload.launch(plan, launch))?;
    let graph = client.stop_capture()?;
    workload.poison_output();
    Ok(graph)
}

/// The device's microseconds for one replay.
fn replay(client: &Client, graph: &cubecl::client::Graph) -> Result<f64> {
    // SAFETY: the workload outlives its graphs, and only this thread's stream touches its buffers meanwhile.
    let replay = || unsafe { graph.replay() };
    replay()?;
    let window = client.profile_start()?;
    replay()?;
    let ticks = block_on(client.profile_end(window)?.resolve()).context("the device gave no time")?;
    Ok(ticks.duration().as_secs_f64() * 1e6)
}
