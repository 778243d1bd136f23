//! The device, and timing on it.

use anyhow::{Result, bail, ensure};
use burn::tensor::Device;
use cubecl::prelude::Client;
use kerf_examples::choices::DeviceName;
use kerf_gemm::DType;
use std::time::{Duration, Instant};

const BURST: Duration = Duration::from_millis(20);
const ROUNDS: usize = 5;
/// Every size that follows from the bench's is then made of whole vectors.
const SIZE_STEP: usize = 64;

pub struct Bench {
    pub client: Client,
    /// The same device, as Burn and as Kerf see it.
    pub burn: Device,
    pub kerf: kerf_gemm::Device,
    pub size: usize,
}

impl Bench {
    pub fn new(name: &DeviceName, size: Option<usize>) -> Result<Self> {
        let burn = name.open()?;
        let client = match *name {
            DeviceName::Cuda(index) => cubecl::Device::cuda(index)?.client(),
            DeviceName::Wgpu(None) => cubecl::Device::wgpu(Default::default())?.client(),
            ref other => bail!("the tutorial runs on cuda, cuda:INDEX or wgpu, and not on {other}"),
        };
        let size = size.unwrap_or(if client.name() == "cuda" { 4096 } else { 256 });
        ensure!(size % SIZE_STEP == 0, "--size must be a multiple of {SIZE_STEP}");
        Ok(Self { kerf: kerf_gemm::Device::of(&client), client, burn, size })
    }

    /// The type of the chapters that come after tensor cores.
    pub fn fastest_type(&self) -> DType {
        if self.kerf.has_tensor_core_kernels() { DType::BF16 } else { DType::F32 }
    }

    /// The seconds that `work` takes: the median over bursts, by the host's clock.
    pub fn time<T>(&self, mut work: impl FnMut() -> Result<T>) -> Result<f64> {
        let mut burst = |calls: usize| {
            let started = Instant::now();
            for _ in 0..calls {
                // Burn may skip the work for a result that is dropped before it runs.
                let _result = work()?;
                if size_of::<T>() > 0 {
                    self.burn.flush()?;
                }
            }
            self.burn.sync()?;
            cubecl::future::block_on(self.client.sync())?;
            anyhow::Ok(started.elapsed())
        };
        burst(2)?;
        let mut calls = 1;
        while burst(calls)? < BURST / 2 {
            calls *= 2;
        }
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            // A rest keeps the card from lowering its clock.
            std::thread::sleep(2 * BURST);
            rounds.push(burst(calls)?);
        }
        rounds.sort();
        Ok(rounds[ROUNDS / 2].as_secs_f64() / calls as f64)
    }
}
