//! `kerf-profiler convolution`: the time of each direction, as CSV. Samples of each result are checked against f64.

use crate::{
    DeviceName,
    bench::{graph, workload::Handles},
    burst::{Data, Pool},
    layer::{Axis, DIRECTIONS, Layer, channels_last},
    sheet::{self, size},
};
use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use cubecl::prelude::Client;
use kerf_core::compile::Urgency;
use kerf_core::launch::{HostBuffers, Planned};
use kerf_gemm::{Buffers, ConvolutionPlan, DType, Device, Direction, TensorLayout};
use std::{num::NonZeroUsize, path::PathBuf};

/// The launches of a graph, and how often it is timed.
const LAUNCHES: usize = 20;
const ROUNDS: NonZeroUsize = NonZeroUsize::new(5).unwrap();
const RESNET_50: &str = include_str!("../convolutions.csv");
const COLUMNS: [&str; 9] =
    ["batch", "inputs", "outputs", "groups", "size", "kernel", "stride", "dilation", "padding"];

#[derive(Args)]
pub struct Options {
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// bf16, f16 or f32.
    #[arg(long, default_value = "bf16")]
    dtype: DType,
    /// A CSV file with the columns batch, inputs, outputs, groups, size, kernel, stride, dilation and padding [default: ResNet-50's layers]
    #[arg(long)]
    layers: Option<PathBuf>,
    /// One row of such a file, as in 64,3,64,1,224x224,7,2,1,3.
    #[arg(long, conflicts_with = "layers")]
    layer: Option<String>,
    /// Times only this one: forward, input-gradient or weight-gradient.
    #[arg(long)]
    direction: Option<Direction>,
}

/// A field such as `3x5` has a number for each spatial axis, and one such as `3` holds for all of them.
fn parse(csv: &[u8]) -> Result<Vec<Layer>> {
    let numbers = |text: &str, read: fn(&str) -> Result<usize>| {
        text.split(['x', 'X']).map(str::trim).map(read).collect::<Result<Vec<_>>>()
    };
    sheet::parse(csv, &COLUMNS, |row| {
        let lengths = row.field(4, |text| numbers(text, size))?;
        let each_axis = |index, read| {
            row.field(index, |text| {
                let (given, rank) = (numbers(text, read)?, lengths.len());
                ensure!(
                    given.len() == 1 || given.len() == rank,
                    "`{text}` does not fit a size with {rank} axes"
                );
                Ok(given.repeat(rank / given.len()))
            })
        };
        let (taps, stride, dilation) = (each_axis(5, size)?, each_axis(6, size)?, each_axis(7, size)?);
        let padding = each_axis(8, sheet::whole)?;
        let axis = |axis: usize| Axis {
            dilation: dilation[axis],
            ..Axis::new(lengths[axis], taps[axis], stride[axis], padding[axis])
        };
        let (groups, channels) = (row.field(3, size)?, [row.field(1, size)?, row.field(2, size)?]);
        ensure!(
            channels.iter().all(|count| count % groups == 0),
            "the channels do not make {groups} equal groups"
        );
        let (channels, axes) = (channels.map(|count| count / groups), (0..lengths.len()).map(axis).collect());
        Ok(Layer { batch: row.field(0, size)?, groups, channels, axes })
    })
}

/// The row that `parse` reads as this layer.
fn row(layer: &Layer) -> String {
    let values: [fn(&Axis) -> usize; 5] = [
        |axis| axis.length,
        |axis| axis.taps,
        |axis| axis.stride,
        |axis| axis.dilation,
        |axis| axis.padding.0,
    ];
    let sizes = values
        .map(|value| layer.axes.iter().map(|axis| value(axis).to_string()).collect::<Vec<_>>().join("x"));
    let [inputs, outputs] = layer.channels.map(|count| count * layer.groups);
    format!("{},{inputs},{outputs},{},{}", layer.batch, layer.groups, sizes.join(","))
}

pub fn run(options: &Options) -> Result<()> {
    let layers = match (&options.layers, &options.layer) {
        (Some(path), _) => std::fs::read(path)
            .map_err(Into::into)
            .and_then(|csv| parse(&csv))
            .with_context(|| format!("in {}", path.display()))?,
        (_, Some(row)) => parse(format!("{}\n{row}", COLUMNS.join(",")).as_bytes())?,
        _ => parse(RESNET_50.as_bytes())?,
    };
    let (client, dtype) = (options.device.client()?, options.dtype);
    let directions = options.direction.map_or(DIRECTIONS.to_vec(), |only| vec![only]);
    let mut work = Vec::new();
    for layer in &layers {
        let layouts = layer.shapes().map(|shape| channels_last(dtype, &shape));
        let plan = |direction| {
            let [a, b, result] = Layer::arrange(direction, layouts.each_ref());
            let convolution = layer.convolution(direction, [a, b], std::slice::from_ref(result));
            let plan =
                convolution.plan(&Device::of(&client)).with_context(|| format!("in {}", row(layer)))?;
            plan.compile_ahead(&client, Urgency::Needed);
            anyhow::Ok(plan)
        };
        let plans = directions.iter().copied().map(plan).collect::<Result<Vec<_>>>()?;
        work.push((layer, layouts, plans));
    }

    let pools = [0, 1, 2].map(|seed| Pool::new(dtype, seed));
    println!("{},direction,us,plan", COLUMNS.join(","));
    for (layer, layouts, plans) in work {
        let data = [0, 1, 2]
            .map(|role| pools[role].upload(&client, layouts[role].buffer_bytes().next_multiple_of(4)));
        for (&direction, plan) in directions.iter().zip(plans) {
            let ([a, b, _], [.., result]) =
                (Layer::arrange(direction, data.each_ref()), Layer::arrange(direction, layouts.each_ref()));
            let time = time(&client, &plan, [a, b], result)
                .with_context(|| format!("in the {direction} of {}", row(layer)))?;
            println!("{},{direction},{time:.1},\"{plan}\"", row(layer));
        }
    }
    Ok(())
}

fn time(client: &Client, plan: &ConvolutionPlan, [a, b]: [&Data; 2], result: &TensorLayout) -> Result<f64> {
    let output = client.empty(result.buffer_bytes().next_multiple_of(4));
    let outputs = [&output];
    let buffers = Buffers::new(&a.0, &b.0, &outputs);
    plan.launch(client, &buffers)?;
    plan.verify(&HostBuffers {
        inputs: &[&a.1, &b.1],
        outputs: &[&client.read_one(output.clone())?],
        scalars: &[],
    })
    .map_err(|error| anyhow!("Kerf's result is wrong: {error}"))?;
    let handles = |_| Handles { inputs: vec![a.0.clone(), b.0.clone()], outputs: vec![output.clone()] };
    let graph = graph::record(client, plan.clone(), (0..LAUNCHES).map(handles).collect())?;
    Ok(graph::in_turns(client, &graph, &[], LAUNCHES, ROUNDS)?.0.median)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(rows: &str) -> Result<Vec<String>> {
        Ok(parse(format!("{}\n{rows}", COLUMNS.join(",")).as_bytes())?.iter().map(row).collect())
    }

    #[test]
    fn one_number_holds_for_every_axis() {
        assert_eq!(parsed("2,6,4,2,9 X 8,3x1,2,1,0").unwrap(), ["2,6,4,2,9x8,3x1,2x2,1x1,0x0"]);
    }

    #[test]
    fn a_wrong_row_names_its_cause() {
        for (row, cause) in [
            ("2,6,4,4,9,3,1,1,0", "line 2: the channels do not make 4 equal groups"),
            ("2,6,4,1,9,3x3,1,1,0", "line 2: in `kernel`: `3x3` does not fit a size with 1 axes"),
            ("2,6,4,1,9,3,0,1,0", "line 2: in `stride`: `0` is not above zero"),
            ("2,6,4,1,9,3,1,1,-1", "line 2: in `padding`: `-1` is not a whole number"),
        ] {
            assert_eq!(parsed(row).unwrap_err().to_string(), cause);
        }
    }
}
