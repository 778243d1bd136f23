//! `kerf-profiler quantized`: products with quantized weights, as CSV, beside cuBLAS on weights that are not.

use super::{
    BURST_MICROSECONDS, graph, peer_on,
    workload::{Copies, POOL, Workload},
};
use crate::{DeviceName, named, problem::ProblemOptions, shapes::Shape};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use cubecl::prelude::Client;
use kerf_core::launch::{HostBuffers, Planned};
use kerf_gemm::{DType, Device, PackedAxis, Plan, Quantization, QuantizedType, TensorLayout};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use std::num::NonZeroUsize;

#[derive(Args)]
pub struct Options {
    #[command(flatten)]
    problem: ProblemOptions,
    /// auto, cuda, cuda:INDEX or wgpu. Only CUDA has a cuBLAS to compare with.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// The axis of B along which values are packed: n or k.
    #[arg(long, default_value = "n", value_parser = named::<PackedAxis>())]
    packing: PackedAxis,
    /// The values along that axis that share a scale [default: the whole tensor]
    #[arg(long)]
    block: Option<NonZeroUsize>,
    /// The type of the scales: f32, f16 or bf16.
    #[arg(long, default_value = "f32", value_parser = named::<DType>())]
    scales: DType,
    /// Time this many of the plans that the cost model likes best.
    #[arg(long, default_value = "1")]
    plans: NonZeroUsize,
    /// The turns that each side gets. The median is reported.
    #[arg(long, default_value = "7")]
    rounds: NonZeroUsize,
}

pub fn run(options: &Options) -> Result<()> {
    let (shapes, client) = (options.problem.shapes.list()?, options.device.client()?);
    let mut table = csv::Writer::from_writer(std::io::stdout());
    table.write_record(["name", "weights", "plan", "estimated_us", "us", "cublas_us", "ratio"])?;
    for shape in &shapes {
        for values in [QuantizedType::Int8, QuantizedType::Int4] {
            let rows = measure(&client, options, shape, values)
                .with_context(|| format!("at the shape {}", shape.name))?;
            for row in rows {
                table.write_record([shape.name.clone(), values.to_string()].into_iter().chain(row))?;
            }
            table.flush()?;
        }
    }
    Ok(())
}

fn measure(
    client: &Client,
    options: &Options,
    shape: &Shape,
    values: QuantizedType,
) -> Result<Vec<[String; 5]>> {
    let (device, is_along_k) = (Device::of(client), options.packing == PackedAxis::K);
    let (length, lines) = if is_along_k { (shape.k, shape.n) } else { (shape.n, shape.k) };
    ensure!(length % values.per_word() == 0, "{length} values of {values} make no whole words");
    ensure!(shape.batch == 1, "quantized weights are one matrix");
    let matrix = |dtype, shape: [usize; 2]| {
        let layout = TensorLayout::new(dtype, &shape);
        if is_along_k { layout.transposed() } else { layout }
    };
    let words = matrix(DType::U32, [lines, length / values.per_word()]);
    let scales =
        matrix(options.scales, options.block.map_or([1, 1], |block| [lines, length.div_ceil(block.get())]));
    let block = options.block.map(|block| if is_along_k { [block.get(), 1] } else { [1, block.get()] });
    let quantization = block
        .into_iter()
        .fold(Quantization::new(values, options.packing, scales.clone()), Quantization::with_block);

    let plain = options.problem.problem(shape, options.problem.dtype(&device)?);
    let gemm = plain.with_b(words.clone()).with_quantized_b(quantization);
    let mut plans = gemm.candidates(&device)?;
    plans.retain(|plan| options.problem.allows(plan));
    let chosen = plans.first().context("no plan has that main loop and name")?;

    let (cublas, rotated_bytes) = peer_on(options.device)?;
    let (workload, mut random) = (Workload::new(client, plain, rotated_bytes)?, StdRng::seed_from_u64(1));
    let count = (rotated_bytes / words.buffer_bytes() + 1).min(workload.copies() * values.per_word());
    let (words, scales) = (Copies::new(client, &words, count)?, Copies::new(client, &scales, count)?);
    words.fill(client, (0..POOL).map(|_| random.random::<u32>().into()));
    scales.fill(client, (0..POOL).map(|_| random.random_range(0.002..0.02)));
    let handles = |launch| {
        let mut handles = workload.handles(launch);
        handles.inputs[1] = words.copy(launch);
        handles.inputs.push(scales.copy(launch));
        handles
    };

    let launches = workload.launches(chosen, BURST_MICROSECONDS).max(count);
    let peer = cublas
        .as_ref()
        .map(|cublas| cublas.record(shape, &options.problem, &workload, launches))
        .transpose()?
        .flatten();
    let time = |plan: &Plan| {
        let graph = graph::record(client, plan.clone(), (0..launches).map(handles).collect())?;
        workload.poison_output();
        let (ours, theirs) = graph::in_turns(client, &graph, peer.as_slice(), launches, options.rounds)?;
        let last = handles(launches - 1);
        let read = last.inputs.into_iter().chain(last.outputs).map(|handle| Ok(client.read_one(handle)?));
        let read = read.collect::<Result<Vec<_>>>()?;
        let read: Vec<_> = read.iter().map(|bytes| &bytes[..]).collect();
        let (inputs, outputs) = read.split_at(read.len() - 1);
        plan.verify(&HostBuffers { inputs, outputs, scalars: &[] })
            .map_err(|error| anyhow!("Kerf's result is wrong: {error}"))?;

        let of_peer = |text: &dyn Fn(f64) -> String| theirs.map(|peer| text(peer.median)).unwrap_or_default();
        let [estimated, own] = [plan.estimated_microseconds(), ours.median].map(|us| format!("{us:.1}"));
        let ratio = of_peer(&|peer| format!("{:.2}", peer / ours.median));
        Ok([plan.to_string(), estimated, own, of_peer(&|peer| format!("{peer:.1}")), ratio])
    };
    plans.iter().take(options.plans.get()).map(time).collect()
}
