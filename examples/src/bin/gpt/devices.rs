//! Where training runs, and how several devices share it.

use anyhow::{Result, ensure};
use burn::{
    tensor::{
        Device, FloatDType, IntDType,
        distributed::{DistributedConfig, ReduceOperation},
    },
    train::{ExecutionStrategy, MultiDeviceOptim},
};
use burn_std::stream::{StreamPolicy, set_policy};
use clap::{Args, ValueEnum};
use kerf_examples::choices::{DeviceName, Precision};

/// burn-train's data-parallel strategies.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Parallel {
    /// The first device gathers the gradients and updates the model.
    Main,
    /// Each device updates a share of the parameters.
    Sharded,
    /// Each CUDA device keeps a model, and NCCL averages their gradients.
    Ddp,
}

#[derive(Args)]
pub struct Devices {
    /// One or more, separated by commas: auto, cuda, cuda:INDEX, wgpu, wgpu:INDEX, cpu or ws://HOST:PORT.
    #[arg(long = "device", value_name = "DEVICE", value_delimiter = ',', default_value = "auto")]
    names: Vec<DeviceName>,
    /// How several devices share the work. Each takes a batch of its own in every step.
    #[arg(long, value_enum, ignore_case = true, default_value = "main")]
    parallel: Parallel,
    /// [default: bf16 on CUDA, f32 elsewhere]
    #[arg(long, value_enum, ignore_case = true)]
    dtype: Option<Precision>,
}

impl Devices {
    pub fn are_cuda(&self) -> bool {
        self.names.iter().all(|name| matches!(name, DeviceName::Cuda(_)))
    }

    pub fn dtype(&self) -> FloatDType {
        self.dtype.unwrap_or(if self.are_cuda() { Precision::Bf16 } else { Precision::F32 }).into()
    }

    pub fn open(&self) -> Result<Vec<Device>> {
        ensure!(self.parallel != Parallel::Ddp || self.are_cuda(), "--parallel ddp takes CUDA devices only");
        if self.names.len() > 1 && self.names.iter().any(|name| matches!(name, DeviceName::Wgpu(_))) {
            // With a stream for each worker, stock Burn 0.22.1 trains to other values in each run on wgpu.
            set_policy(StreamPolicy::Single);
        }
        let (mut devices, dtype) = (Vec::new(), self.dtype());
        for name in &self.names {
            let mut device = name.open()?;
            ensure!(!devices.contains(&device), "{name} is named twice");
            ensure!(device.supports_dtype(dtype), "{name} cannot compute in {dtype:?}: try --dtype f32");
            device.configure((dtype, IntDType::I32))?;
            devices.push(device);
        }
        Ok(devices)
    }

    /// The hardware behind each of the devices that `open` gave.
    pub fn describe(&self, devices: &[Device]) -> String {
        let hardware = |(device, name): (&Device, &DeviceName)| {
            device.identity().map_or_else(|| name.to_string(), |identity| identity.name)
        };
        devices.iter().zip(&self.names).map(hardware).collect::<Vec<_>>().join(" and ")
    }

    // ANCHOR: strategy
    pub fn strategy(&self, devices: &[Device]) -> ExecutionStrategy {
        let mut devices: Vec<_> = devices.iter().cloned().map(Device::autodiff).collect();
        match self.parallel {
            Parallel::Main if devices.len() == 1 => ExecutionStrategy::single(devices.remove(0)),
            Parallel::Main => ExecutionStrategy::multi(devices, MultiDeviceOptim::OptimMainDevice),
            Parallel::Sharded => ExecutionStrategy::multi(devices, MultiDeviceOptim::OptimSharded),
            Parallel::Ddp => {
                ExecutionStrategy::ddp(devices, DistributedConfig { all_reduce_op: ReduceOperation::Mean })
            }
        }
    }
    // ANCHOR_END: strategy
}
