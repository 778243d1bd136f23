//! The way to `kerf-fusion`: settings go in, and counts come out.

use crate::{
    Config, DeviceSelector, Fallback, InstallError, Kernel, KernelKind, Mode, Operation, Pattern, Report,
    start::Start,
};
use kerf_core::compile::statistics;
use kerf_fusion::{Checks, Kind, PASSES, RegistryError, Settings};
use std::cmp::Reverse;

pub fn register(config: &Config) -> Result<(), InstallError> {
    let devices = config.devices.clone();
    let selects = move |device: &cubecl::Device| {
        devices.as_ref().is_none_or(|devices| devices.iter().any(|selector| selects(*selector, device)))
    };
    let pass = |name: &String| {
        let known = PASSES.into_iter().find(|pass| pass.eq_ignore_ascii_case(name));
        known.ok_or_else(|| InstallError::Variable {
            name: "KERF_PRINT_PASSES",
            value: name.clone(),
            allowed: &PASSES,
        })
    };
    let printed_passes = config.print_passes.iter().map(pass).collect::<Result<_, _>>()?;
    let start = Start::check(&selects)?;
    let settings = Settings {
        f32_policy: config.f32,
        fusion: config.fusion,
        attention: config.attention,
        force: config.force,
        checks: match config.mode {
            Mode::Strict => Checks::Strict,
            Mode::Verify => Checks::Verify,
            Mode::On | Mode::Off => Checks::None,
        },
        prints_programs: config.print_programs,
        printed_passes,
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
    let totals = kerf_fusion::totals();
    let mut patterns: Vec<_> =
        totals.ran.patterns.into_iter().map(|(operations, count)| Pattern { operations, count }).collect();
    patterns.sort_by_key(|pattern| Reverse(pattern.count));
    let tables = [totals.fallbacks, totals.other_fallbacks, totals.ran.stored_attention];
    let [fallbacks, other_fallbacks, stored_attention] = tables.map(|by_reason| {
        let mut fallbacks: Vec<_> = by_reason
            .into_iter()
            .map(|(reason, entry)| Fallback { reason, count: entry.count, first: entry.first })
            .collect();
        fallbacks.sort_by_key(|fallback| Reverse(fallback.count));
        fallbacks
    });
    let kernel = |((kind, name), [count, operations]): (_, [u64; 2])| {
        let kind = match kind {
            Kind::Gemm => KernelKind::Gemm,
            Kind::Rows => KernelKind::Rows,
            Kind::Pointwise => KernelKind::Pointwise,
            Kind::Embedding => KernelKind::Embedding,
            Kind::Attention => KernelKind::Attention,
            Kind::Convolution => KernelKind::Convolution,
        };
        Kernel { kind, name, count, operations }
    };
    let mut kernels: Vec<_> = totals.ran.kernels.into_iter().map(kernel).collect();
    kernels.sort_by_key(|kernel| Reverse(kernel.operations));
    let mut left_to_burn: Vec<_> =
        totals.ran.external.into_iter().map(|(name, count)| Operation { name, count }).collect();
    left_to_burn.sort_by_key(|operation| Reverse(operation.count));
    Report {
        kernels,
        simplified_away: totals.ran.removed,
        left_to_burn,
        stored_attention,
        skipped_steps: totals.skipped_steps,
        matmuls: totals.matmuls,
        on_kerf: totals.ran.matmuls,
        fused_ops: totals.ran.fused_ops,
        patterns,
        fallbacks,
        convolutions: totals.convolutions,
        attention_calls: totals.attention_calls,
        other_fallbacks,
        kernels_compiled: statistics::kernels(),
        kernels_loaded: statistics::loaded(),
        kernel_wait_ms: statistics::time().as_millis() as u64,
        notes: statistics::notes(),
    }
}
