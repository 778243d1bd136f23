//! Timing Kerf beside cuBLAS.
//!
//! Both are timed the same way: a CUDA graph of many launches, over rotating buffers, is replayed once
//! to fill the queue and once more between two device events. The two take turns, round by round.

mod cublas;
pub(crate) mod graph;
pub mod grouped;
mod json_file;
pub mod quantized;
mod table;
mod timing;
pub(crate) mod workload;

use crate::{
    DeviceName,
    cards::Card,
    problem::ProblemOptions,
    progress_bar,
    results::{Candidate, FORMAT, Results, Row},
    shapes::Shape,
};
use anyhow::{Context, Result};
use clap::Args;
use cubecl::prelude::Client;
use cublas::Cublas;
use graph::{in_turns, replay};
use json_file::JsonFile;
use kerf_core::{
    compile::{self, Urgency},
    launch::Planned,
};
use kerf_gemm::{Device, Plan};
use std::{num::NonZeroUsize, path::PathBuf};
use table::Table;
pub(crate) use timing::Timing;
use workload::Workload;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu. Only CUDA has a cuBLAS to compare with.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// Also write the results to this file, after each shape.
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Time every candidate plan, and report how far the cost model's choice is from the best.
    #[arg(long)]
    sweep: bool,
    /// In a sweep, skip the plans that are estimated at more than this many times the choice.
    #[arg(long, value_name = "TIMES", requires = "sweep")]
    within: Option<f64>,
    /// The turns that each side gets. The median is reported.
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

/// How long a graph should run, in the comparison and in a sweep.
const BURST_MICROSECONDS: f64 = 1500.0;
const SWEEP_BURST_MICROSECONDS: f64 = 300.0;

pub fn run(options: &Options) -> Result<()> {
    let shapes = options.problem.shapes.list()?;
    let json = options.json.as_deref().map(JsonFile::new).transpose()?;
    let client = options.device.client()?;
    let device = Device::of(&client);
    let dtype = options.problem.dtype(&device)?;
    let at = |shape: &Shape| format!("at the shape {}", shape.name);
    // Planning comes first, so that a shape that cannot run costs no wait.
    let plan = |shape| {
        let problem = options.problem.problem(shape, dtype);
        Ok((options.problem.plans(&problem, &device).with_context(|| at(shape))?, problem))
    };
    let planned = shapes.iter().map(plan).collect::<Result<Vec<_>>>()?;
    for (plans, _) in &planned {
        timed(plans, options).for_each(|plan| plan.compile_ahead(&client, Urgency::Needed));
    }
    // Timing must not share the host with the compilers.
    compile::finish();
    let ((cublas, rotated_bytes), nvidia) = (peer_on(options.device)?, Card::of(&client));

    let mut results = Results {
        format: FORMAT,
        kerf_version: env!("CARGO_PKG_VERSION").to_owned(),
        card: client.properties().identity.name.clone(),
        nvidia,
        dtype,
        f32: options.problem.f32,
        epilogue: options.problem.epilogue,
        rows: Vec::new(),
    };
    let table = Table::new(&shapes, planned.iter().map(|(plans, _)| &plans[0]), options.sweep);
    println!("{}", table.heading(&results));
    let progress = progress_bar(shapes.len());
    let outcome = shapes.iter().zip(planned).try_for_each(|(shape, (plans, problem))| {
        progress.set_message(shape.name.clone());
        let workload = Workload::new(&client, problem, rotated_bytes).with_context(|| at(shape))?;
        let row =
            measure(shape, workload, &plans, options, &client, cublas.as_ref()).with_context(|| at(shape))?;
        let line = table.line(&row);
        results.rows.push(row);
        // Saving comes first, so that an interrupted run has saved every row that it printed.
        let saved = json.as_ref().map_or(Ok(()), |json| json.save(&results));
        progress.suspend(|| println!("{line}"));
        progress.inc(1);
        saved
    });
    progress.finish_and_clear();
    table::summary(&results.rows).iter().for_each(|line| println!("{line}"));
    outcome
}

/// The chosen plan, and in a sweep those that are worth timing beside it.
fn timed<'a>(plans: &'a [Plan], options: &Options) -> impl Iterator<Item = &'a Plan> {
    let limit =
        options.within.map_or(f64::INFINITY, |times| times.max(1.0) * plans[0].estimated_microseconds());
    let count = if options.sweep { plans.len() } else { 1 };
    plans[..count].iter().filter(move |plan| plan.estimated_microseconds() <= limit)
}

fn measure(
    shape: &Shape,
    workload: Workload,
    plans: &[Plan],
    options: &Options,
    client: &Client,
    cublas: Option<&Cublas>,
) -> Result<Row> {
    let chosen = &plans[0];
    let launches = workload.launches(chosen, BURST_MICROSECONDS);
    let peer = cublas
        .map(|cublas| cublas.record(shape, &options.problem, &workload, launches))
        .transpose()?
        .flatten();

    let graph = record(client, &workload, chosen, launches)?;
    let (ours, theirs) = in_turns(client, &graph, peer.as_slice(), launches, options.rounds)?;
    let errors = workload.check_samples(peer.is_some())?;
    let check = || {
        if peer.is_some() { workload.compare_with_peer() } else { workload.check_samples(false).map(drop) }
    };
    check()?;

    let mut candidates = Vec::new();
    for plan in timed(plans, options).filter(|_| options.sweep) {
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
    let row = Row {
        shape: shape.clone(),
        kernel: chosen.to_string(),
        kerf_us: ours.median,
        cublas_us: theirs.map(|timing| timing.median),
        kerf_spread: ours.spread,
        cublas_spread: theirs.map(|timing| timing.spread),
        kerf_error: errors.kerf,
        cublas_error: errors.peer,
        workspace_bytes: chosen.workspace_bytes(),
        candidates,
    };
    drop((graph, peer, workload));
    client.memory_cleanup()?;
    Ok(row)
}

/// A graph of `launches` launches. The outputs are poisoned once it is recorded.
fn record(client: &Client, workload: &Workload, plan: &Plan, launches: usize) -> Result<graph::Graph> {
    let graph =
        graph::record(client, plan.clone(), (0..launches).map(|launch| workload.handles(launch)).collect())?;
    workload.poison_output();
    Ok(graph)
}

/// cuBLAS on `device`, if that is NVIDIA's, and the bytes that copies of a problem must take to defeat its L2.
fn peer_on(device: DeviceName) -> Result<(Option<Cublas>, usize)> {
    let DeviceName::Cuda(index) = device else { return Ok((None, 0)) };
    let cublas = Cublas::new(index)?;
    let rotated_bytes = 2 * cublas.l2_bytes;
    Ok((Some(cublas), rotated_bytes))
}
