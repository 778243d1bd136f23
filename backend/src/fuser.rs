//! The way to `kerf-fusion`: settings go in, and counts come out.

use crate::{Config, DeviceSelector, Fallback, InstallError, Mode, Pattern, Report, start::Start};
use kerf_fusion::{Checks, RegistryError, Settings};
use kerf_gemm::compiles;
use std::cmp::Reverse;

pub fn register(config: &Config) -> Result<(), InstallError> {
    let devices = config.devices.clone();
    let selects = move |device: &cubecl::Device| {
        devices.as_ref().is_none_or(|devices| devices.iter().any(|selector| selects(*selector, device)))
    };
    let start = Start::check(&selects)?;
    let settings = Settings {
        f32_policy: config.f32,
        fusion: config.fusion,
        force: config.force,
        checks: match config.mode {
            Mode::Strict => Checks::Strict,
            Mode::Verify => Checks::Verify,
            Mode::On | Mode::Off => Checks::None,
        },
        selects: Box::new(selects),
    };
    kerf_fusion::register(settings).map_err(|error| match error {
        RegistryError::ServiceRunning => InstallError::TooLate,
        RegistryError::DuplicateOptimization { .. } => InstallError::AlreadyInstalled,
    })?;
    start.arrange(config);
    Ok(())
}

fn selects(selector: DeviceSelector, device: &cubecl::Device) -> bool {
    match (selector, device) {
        (DeviceSelector::AllCuda, cubecl::Device::Cuda(_))
        | (DeviceSelector::Wgpu, cubecl::Device::Wgpu(_)) => true,
        (DeviceSelector::Cuda(index), cubecl::Device::Cuda(device)) => device.index == index,
        _ => false,
    }
}

pub fn report() -> Report {
    let ledger = kerf_fusion::ledger();
    let mut patterns: Vec<_> =
        ledger.patterns.into_iter().map(|(operations, count)| Pattern { operations, count }).collect();
    patterns.sort_by_key(|pattern| Reverse(pattern.count));
    let [fallbacks, other_fallbacks] = [ledger.fallbacks, ledger.other_fallbacks].map(|by_reason| {
        let mut fallbacks: Vec<_> = by_reason
            .into_iter()
            .map(|(reason, entry)| Fallback { reason, count: entry.count, first: entry.first })
            .collect();
        fallbacks.sort_by_key(|fallback| Reverse(fallback.count));
        fallbacks
    });
    Report {
        matmuls: ledger.matmuls,
        on_kerf: ledger.on_kerf,
        fused_ops: ledger.fused_ops,
        patterns,
        fallbacks,
        convolutions: ledger.convolutions,
        attention_calls: ledger.attention_calls,
        other_fallbacks,
        kernels_compiled: compiles::kernels(),
        kernels_loaded: compiles::loaded(),
        kernel_wait_ms: compiles::time().as_millis() as u64,
        notes: compiles::notes(),
    }
}
