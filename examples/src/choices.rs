//! A backend, a device and a precision, as a user names them in a flag or a settings file.

use anyhow::{Context, Result};
use burn::{
    remote::RemoteHost,
    tensor::{DType, Device, DeviceKind, DeviceType, FloatDType, Tensor},
};
use burn_cubecl::Cube;
use clap::ValueEnum;
use cubecl::prelude::Client;
use serde::Deserialize;
use std::{fmt, str::FromStr};

/// Whose matmul kernels to use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub enum Backend {
    /// Burn with Kerf installed.
    #[default]
    Kerf,
    /// Stock Burn. On CUDA it first autotunes for many minutes.
    Burn,
}

/// The type of a model's floats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum, Deserialize)]
#[serde(try_from = "String")]
pub enum Precision {
    /// 32 bits.
    #[default]
    F32,
    /// 16 bits, with more digits than bf16.
    F16,
    /// 16 bits, with the range of f32.
    Bf16,
}

/// A settings file names a choice as a flag does: in any letter case.
fn by_name<T: ValueEnum>(text: &str) -> Result<T, String> {
    T::from_str(text.trim(), true).map_err(|_| {
        let values = T::value_variants().iter().filter_map(T::to_possible_value);
        let names: Vec<_> = values.map(|value| value.get_name().to_owned()).collect();
        format!("`{text}` is not one of: {}", names.join(", "))
    })
}

impl TryFrom<String> for Backend {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        by_name(&text)
    }
}

impl TryFrom<String> for Precision {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        by_name(&text)
    }
}

impl Precision {
    /// The type in which Kerf trains fastest on `card`. Every NVIDIA card stores bf16, but only some multiply it quickly.
    pub fn fastest(card: Option<&kerf_gemm::Device>) -> Self {
        if card.is_some_and(kerf_gemm::Device::has_tensor_core_kernels) { Self::Bf16 } else { Self::F32 }
    }
}

impl From<Precision> for FloatDType {
    fn from(precision: Precision) -> Self {
        match precision {
            Precision::F32 => Self::F32,
            Precision::F16 => Self::F16,
            Precision::Bf16 => Self::BF16,
        }
    }
}

/// A device that may or may not be there.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum DeviceName {
    /// `cuda` or `cuda:INDEX`.
    Cuda(usize),
    /// `wgpu` for the best adapter, or `wgpu:INDEX`.
    Wgpu(Option<usize>),
    /// `cpu`: Burn's Flex backend, where Kerf plays no part.
    Cpu,
    /// `ws://HOST:PORT`: the first device of a burn-remote server.
    Remote(String),
}

impl DeviceName {
    /// The fastest kind of device that this machine has.
    pub fn auto() -> Self {
        [Self::Cuda(0), Self::Wgpu(None)].into_iter().find(|name| name.open().is_ok()).unwrap_or(Self::Cpu)
    }

    /// The device, or why it is not there.
    pub fn open(&self) -> Result<Device> {
        let listed = |kind, index: usize| {
            let devices = Device::enumerate(kind).into_vec();
            let count = devices.len();
            devices
                .into_iter()
                .nth(index)
                .with_context(|| format!("there is no {self} device here ({count} of that kind)"))
        };
        match self {
            Self::Cuda(index) => listed(DeviceType::Cuda, *index),
            Self::Wgpu(Some(index)) => listed(DeviceType::Wgpu, *index),
            Self::Wgpu(None) => listed(DeviceType::Wgpu, 0).map(|_| Device::wgpu(DeviceKind::DefaultDevice)),
            Self::Cpu => Ok(Device::flex()),
            Self::Remote(url) => Device::remote_options(&RemoteHost::websocket(url))
                .init()
                .with_context(|| format!("cannot connect to {url}")),
        }
    }
}

/// CubeCL's client of `device`, if it is a GPU of this machine.
pub fn client(device: &Device) -> Option<Client> {
    let tensor = Tensor::<1>::from_data([0.0f32], (device, DType::F32)).try_into_primitive::<Cube>().ok()?;
    Some(tensor.client.device().client())
}

impl FromStr for DeviceName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase();
        let parsed = match name.split_once(':').map_or((&*name, None), |(kind, rest)| (kind, Some(rest))) {
            ("auto", None) => Some(Self::auto()),
            ("cpu", None) => Some(Self::Cpu),
            ("cuda", index) => index.unwrap_or("0").parse().ok().map(Self::Cuda),
            ("wgpu", index) => index.map(str::parse).transpose().ok().map(Self::Wgpu),
            ("ws", Some(_)) => Some(Self::Remote(name.clone())),
            _ => None,
        };
        parsed.ok_or_else(|| {
            format!("`{text}` is not a device: use auto, cuda[:INDEX], wgpu[:INDEX], cpu or ws://HOST:PORT")
        })
    }
}

impl TryFrom<String> for DeviceName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Cuda(index) => write!(f, "cuda:{index}"),
            Self::Wgpu(Some(index)) => write!(f, "wgpu:{index}"),
            Self::Wgpu(None) => f.write_str("wgpu"),
            Self::Cpu => f.write_str("cpu"),
            Self::Remote(url) => f.write_str(url),
        }
    }
}
