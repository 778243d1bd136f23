//! The way to `kerf-fusion`: settings go in, and counts come out.

use crate::{
    Change, Config, DeviceSelector, Fallback, InstallError, Kernel, KernelKind, Mode, Operation, Pattern,
    Report, start::Start,
};
use kerf_compiler::{
    pass_names,
    program::{Count, Topic},
};
use kerf_core::compile::statistics;
use kerf_fusion::{RegistryError, Settings};
use std::cmp::Reverse;

pub fn register(config: &Config) -> Result<(), InstallError> {
    let devices = config.devices.clone();
    let selects = move |device: &cubecl::Device| {
        devices.as_ref().is_none_or(|devices| devices.iter().any(|selector| selects(*selector, device)))
    };
    let pass = |name: &String| {
        let (known, value) =
            (pass_names().into_iter().find(|pass| pass.eq_ignore_ascii_case(name)), name.clone());
        known.ok_or_else(|| InstallError::Variable {
            name: "KERF_PRINT_PASSES",
            value,
            allowed: pass_names().leak(),
        })
    };
    let printed_passes = config.print_passes.iter().map(pass).collect::<Result<_, _>>()?;
    let start = Start::check(config, &selects)?;
    let settings = Settings {
        f32_policy: config.f32,
        fusion: config.fusion,
        attention: config.attention,
        force: config.force,
        launches_directly: config.direct_launches,
        replays: config.jit,
        is_strict: config.mode == Mode::Strict,
        verifies: config.mode == Mode::Verify,
        prints_programs: config.print_programs,
        printed_passes,
        selects: Box::new(selects),
    };
    kerf_fusion::register(settings).map_err(|error| match error {
        RegistryError::ServiceRunning => InstallError::TooLate,
        RegistryError::DuplicateOptimization { .. } => InstallError::AlreadyInstalled,
    })?;
    start.arrange();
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
    let totals = kerf_fusion::TOTALS.lock().clone();
    let commonest = |topic| {
        let mut counts = Vec::from_iter(totals.0.get(&topic).cloned().unwrap_or_default());
        counts.sort_by_key(|(_, count)| Reverse(count.count));
        counts.into_iter()
    };
    let fallbacks = |topic| {
        commonest(topic)
            .map(|(reason, Count { count, first, .. })| Fallback { reason, count, first })
            .collect()
    };
    let changes = |topic| {
        commonest(topic).map(|(what, Count { count, first, .. })| Change { what, count, first }).collect()
    };
    let mut kernels = Vec::new();
    for &topic in totals.0.keys() {
        let Topic::Kernels(kind) = topic else { continue };
        kernels.extend(commonest(topic).map(|(name, Count { count, operations, .. })| Kernel {
            kind,
            name,
            count,
            operations,
        }));
    }
    kernels.sort_by_key(|kernel| Reverse(kernel.operations));
    Report {
        kernels,
        simplified_away: totals.total(Topic::Removed),
        left_to_burn: commonest(Topic::External)
            .map(|(name, all)| Operation { name, count: all.count })
            .collect(),
        stored_attention: fallbacks(Topic::StoredAttention),
        skipped_steps: totals.total(Topic::SkippedSteps),
        programs_compiled: totals.total(Topic::Programs),
        recompiled: changes(Topic::Recompiled),
        replays: totals.total(Topic::Replays),
        unreplayed: fallbacks(Topic::Unreplayed),
        retraced: changes(Topic::Retraced),
        matmuls: totals.total(Topic::Recorded(KernelKind::Gemm)),
        on_kerf: totals.total(Topic::Matmuls),
        fused_ops: commonest(Topic::Patterns).map(|(_, count)| count.operations).sum(),
        patterns: commonest(Topic::Patterns)
            .map(|(operations, all)| Pattern { operations, count: all.count })
            .collect(),
        fallbacks: fallbacks(Topic::MatmulFallbacks),
        convolutions: totals.total(Topic::Recorded(KernelKind::Convolution)),
        attention_calls: totals.total(Topic::Recorded(KernelKind::Attention)),
        other_fallbacks: fallbacks(Topic::OtherFallbacks),
        kernels_compiled: statistics::kernels(),
        kernels_loaded: statistics::loaded(),
        kernel_wait_ms: statistics::time().as_millis() as u64,
        notes: statistics::notes(),
    }
}
