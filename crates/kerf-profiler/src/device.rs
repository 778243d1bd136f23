//! Naming a device on the command line.

use anyhow::{Context, Result};
use cubecl::prelude::Client;
use std::{fmt, str::FromStr};

/// A device, as `cuda`, `cuda:INDEX`, `wgpu`, or `auto` for the first CUDA device if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceName {
    /// The CUDA device of this index.
    Cuda(usize),
    /// wgpu's default device.
    Wgpu,
}

impl DeviceName {
    /// The first CUDA device, or else wgpu's.
    pub fn auto() -> Self {
        if cubecl::Device::cuda(0).is_ok() { Self::Cuda(0) } else { Self::Wgpu }
    }

    /// CubeCL's client for it.
    pub fn client(self) -> Result<Client> {
        let device = match self {
            Self::Cuda(index) => cubecl::Device::cuda(index),
            Self::Wgpu => cubecl::Device::wgpu(Default::default()),
        };
        Ok(device.with_context(|| format!("there is no {self} device here"))?.client())
    }

    /// The same device in Burn.
    pub fn burn(self) -> Result<burn::tensor::Device> {
        self.client()?;
        Ok(match self {
            Self::Cuda(index) => burn::tensor::Device::cuda(index),
            Self::Wgpu => burn::tensor::Device::wgpu(burn::tensor::DeviceKind::DefaultDevice),
        })
    }
}

impl FromStr for DeviceName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_lowercase().as_str() {
            "auto" => Ok(Self::auto()),
            "wgpu" => Ok(Self::Wgpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|index| index.parse().ok())
                .map(Self::Cuda)
                .ok_or("must be auto, cuda, cuda:INDEX or wgpu"),
        }
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Wgpu => f.write_str("wgpu"),
        }
    }
}
