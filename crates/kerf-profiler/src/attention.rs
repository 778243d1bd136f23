//! `kerf-profiler attention`: the time of the fused kernels, as CSV. Samples of each result are checked against f64.

use crate::{
    DeviceName,
    burst::{Data, Pool, microseconds},
};
use anyhow::{Result, anyhow};
use clap::{Args, ValueEnum};
use cubecl::{future::block_on, prelude::Client};
use kerf_nn::attention::{Attention, DType, Device, Engine, TensorLayout, reference::Reference};
use std::num::NonZeroUsize;

#[derive(Args)]
pub struct Options {
    /// auto, cuda, cuda:INDEX or wgpu.
    #[arg(long, default_value = "auto")]
    device: DeviceName,
    /// bf16, f16 or f32.
    #[arg(long, default_value = "bf16")]
    dtype: DType,
    /// The fastest that the device has, unless one is named.
    #[arg(long)]
    engine: Option<EngineName>,
    /// The sizes of a head, separated by commas.
    #[arg(long, value_delimiter = ',', default_value = "64,128")]
    sizes: Vec<NonZeroUsize>,
    /// The lengths of a sequence, separated by commas.
    #[arg(long, value_delimiter = ',', default_value = "512,1024,2048,4096,8192,16384")]
    lengths: Vec<NonZeroUsize>,
    /// A batch has as many sequences as make this many tokens.
    #[arg(long, default_value = "16384")]
    tokens: usize,
    /// There are as many heads as make this width.
    #[arg(long, default_value = "2048")]
    width: usize,
}

#[derive(Clone, Copy, ValueEnum)]
enum EngineName {
    Simt,
    Tf32,
    TensorOp,
    Hopper,
}

pub fn run(options: &Options) -> Result<()> {
    let (client, dtype) = (options.device.client()?, options.dtype);
    let pools = [0, 1, 2, 3].map(|seed| Pool::new(dtype, seed));
    println!("batch,heads,length,size,causal,forward_us,backward_us");
    for (size, length) in
        options.sizes.iter().flat_map(|size| options.lengths.iter().map(|length| (size.get(), length.get())))
    {
        let [batch, heads] = [options.tokens / length, options.width / size].map(|count| count.max(1));
        let layout = || {
            let strides = [length * heads * size, size, heads * size, 1];
            TensorLayout::new(dtype, &[batch, heads, length, size]).with_strides(&strides)
        };
        let mut attention = Attention::new(layout(), layout(), layout(), layout());
        if let Some(name) = options.engine {
            attention =
                attention.on([Engine::Simt, Engine::Tf32, Engine::TensorOp, Engine::Hopper][name as usize]);
        }
        attention.plan(&Device::of(&client))?;
        let bytes = layout().buffer_bytes().next_multiple_of(4);
        let [query, key, value, gradient] = pools.each_ref().map(|pool| pool.upload(&client, bytes));
        for (is_causal, attention) in [(false, attention.clone()), (true, attention.causal())] {
            let sizes = [bytes, attention.statistics().buffer_bytes()];
            let (forward, [output, statistics]) = time(&client, &attention, &[&query, &key, &value], sizes)?;
            let inputs = [&query, &key, &value, &output, &statistics, &gradient];
            let (backward, _) = time(
                &client,
                &attention.backward(layout(), [(); 3].map(|()| layout())),
                &inputs,
                [bytes; 3],
            )?;
            println!("{batch},{heads},{length},{size},{},{forward:.1},{backward:.1}", u8::from(is_causal));
        }
    }
    Ok(())
}

/// The median microseconds of a launch in a burst, and its outputs.
fn time<const N: usize>(
    client: &Client,
    attention: &Attention,
    inputs: &[&Data],
    bytes: [usize; N],
) -> Result<(f64, [Data; N])> {
    let (plan, outputs) = (attention.plan(&Device::of(client))?, bytes.map(|bytes| client.empty(bytes)));
    let (handles, data): (Vec<_>, Vec<_>) = inputs.iter().map(|(handle, data)| (handle, &data[..])).unzip();
    plan.launch(client, &handles, &outputs.each_ref())?;
    let results = block_on(client.read_async(outputs.to_vec()))?;
    let found: Vec<_> = results.iter().map(|bytes| &bytes[..]).collect();
    Reference::new(attention, &data)
        .check(&found, false)
        .map_err(|error| anyhow!("Kerf's result is wrong: {error}"))?;

    let time = microseconds(client, || Ok(plan.launch_again(client, &handles, &outputs.each_ref())?))?;
    Ok((time, std::array::from_fn(|output| (outputs[output].clone(), found[output].to_vec()))))
}
