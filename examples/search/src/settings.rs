//! Where and how the app runs. A flag overrides the settings file, which overrides the default.

use anyhow::{Context, Result};
use burn::tensor::{Device, FloatDType, IntDType};
use clap::Args;
use kerf_examples::{
    choices::{Backend, DeviceName, Precision},
    note, text,
};
use serde::Deserialize;
use std::path::Path;

// ANCHOR: settings
#[derive(Args, Deserialize, Default)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Whose matmul kernels to use [default: kerf]
    #[arg(long, value_enum, ignore_case = true)]
    backend: Option<Backend>,
    /// auto, cuda, cuda:INDEX, wgpu, wgpu:INDEX, cpu or ws://HOST:PORT [default: auto]
    #[arg(long)]
    device: Option<DeviceName>,
    /// The type of the model's floats [default: f32]
    #[arg(long, value_enum, ignore_case = true)]
    dtype: Option<Precision>,
    /// A folder, or a name on the Hugging Face hub [default: sentence-transformers/all-MiniLM-L6-v2]
    #[arg(long)]
    pub model: Option<String>,
    /// The file's `[kerf]` table.
    #[arg(skip)]
    kerf: burn_kerf::Config,
}
// ANCHOR_END: settings

impl Settings {
    /// These settings, with what they leave open taken from the file.
    pub fn or_from(self, path: &Path) -> Result<Self> {
        let file: Self = toml::from_str(&text::read(path)?)
            .with_context(|| format!("cannot use the settings in {}", path.display()))?;
        Ok(Self {
            backend: self.backend.or(file.backend),
            device: self.device.or(file.device),
            dtype: self.dtype.or(file.dtype),
            model: self.model.or(file.model),
            kerf: file.kerf,
        })
    }

    pub fn uses_kerf(&self) -> bool {
        self.backend.unwrap_or_default() == Backend::Kerf
    }

    // ANCHOR: start
    /// Installs the backend and opens the device. What this machine lacks is replaced, with a message.
    pub fn start(&self) -> Result<Device> {
        if self.uses_kerf() {
            self.kerf.clone().install()?;
        }
        let mut device = self.device.clone().unwrap_or_else(DeviceName::auto).open().or_else(|absence| {
            let fallback = DeviceName::auto();
            note!("Using {fallback} instead: {absence:#}.");
            fallback.open()
        })?;
        let mut dtype = FloatDType::from(self.dtype.unwrap_or_default());
        if !device.supports_dtype(dtype) {
            note!("Using F32 instead: this device cannot compute in {dtype:?}.");
            dtype = FloatDType::F32;
        }
        device.configure((dtype, IntDType::I32))?;
        Ok(device)
    }
    // ANCHOR_END: start
}
