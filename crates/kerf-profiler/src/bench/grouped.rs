//! `kerf-profiler grouped`: some shapes as one group, beside a loop over cuBLAS.

use super::{
    BURST_MICROSECONDS, graph, peer_on,
    workload::{Handles, Workload},
};
use crate::{DeviceName, problem::ProblemOptions};
use anyhow::{Context, Result};
use clap::Args;
use kerf_gemm::{Device, GroupedGemm};
use std::num::NonZeroUsize;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu. Only CUDA has a cuBLAS to compare with.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// The turns that each side gets. The median is reported.
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

pub fn run(options: &Options) -> Result<()> {
    let (shapes, client) = (options.problem.shapes.list()?, options.device.client()?);
    let device = Device::of(&client);
    let dtype = options.problem.dtype(&device)?;
    let problems: Vec<_> = shapes.iter().map(|shape| options.problem.problem(shape, dtype)).collect();
    let group = GroupedGemm::new(problems.iter().map(|problem| problem.gemm()));
    let plan = match options.problem.is_forced() {
        true => group.plan_together(&device, |plan| options.problem.allows(plan))?,
        false => group.plan(&device)?,
    };

    let (cublas, rotated_bytes) = peer_on(options.device)?;
    let workloads = problems.into_iter().map(|problem| Workload::new(&client, problem, rotated_bytes));
    let workloads = workloads.collect::<Result<Vec<_>>>()?;
    let wanted = (BURST_MICROSECONDS / plan.estimated_microseconds()) as usize;
    let launches = workloads.iter().map(Workload::copies).fold(wanted, usize::max);
    let mut peers = Vec::new();
    for (cublas, (shape, workload)) in cublas.iter().cycle().zip(shapes.iter().zip(&workloads)) {
        let recording = cublas.record(shape, &options.problem, workload, launches)?;
        peers.push(recording.with_context(|| format!("cuBLAS has no kernel for {}", shape.name))?);
    }
    let handles = |launch| {
        let each = || workloads.iter().map(|workload| workload.handles(launch));
        Handles {
            inputs: each().flat_map(|own| own.inputs).collect(),
            outputs: each().flat_map(|own| own.outputs).collect(),
        }
    };
    let graph = graph::record(&client, plan.clone(), (0..launches).map(handles).collect())?;
    workloads.iter().for_each(Workload::poison_output);
    let (ours, theirs) = graph::in_turns(&client, &graph, &peers, launches, options.rounds)?;
    for workload in &workloads {
        workload.check_samples(false)?;
        theirs.map(|_| workload.compare_with_peer()).transpose()?;
    }

    let how = if plan.is_one_launch() { "in one launch" } else { "in turn" };
    println!("{} in {dtype}; every result is verified\n{plan}", client.properties().identity.name);
    println!(
        "{} products {how}: {:.1} us, against {:.1} expected",
        shapes.len(),
        ours.median,
        plan.estimated_microseconds()
    );
    theirs.iter().for_each(|peer| {
        println!("cuBLAS in turn: {:.1} us, a ratio of {:.2}", peer.median, peer.median / ours.median)
    });
    Ok(())
}
