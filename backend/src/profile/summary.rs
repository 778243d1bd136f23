//! Adding launches up by kernel, and finding what limits them.

use super::{peaks::Peaks, recorder::Launch};
use crate::{KernelTime, Limit, Profile, fuser, timings::Event};
use kerf_fusion::RunningStep;
use kerf_gemm::DType;
use std::{collections::HashMap, sync::Arc, time::Duration};

/// A device that works for this share of the time is the limit.
const BUSY: f64 = 0.85;
/// A part of the GPU's time from which advice is worth following.
const NOTABLE: f64 = 0.1;

/// A device that has had a launch.
struct Timed<'a> {
    id: &'a cubecl::Device,
    peaks: Option<Peaks>,
    /// The start of its first launch, and the step of its last.
    first: Duration,
    last: Option<&'a Arc<RunningStep>>,
}

/// Without the time that has `elapsed`, it is the time from the first kernel to the last.
pub fn of(launches: &[Launch], elapsed: Option<Duration>) -> Profile {
    let (mut kernels, mut places, mut events) = (Vec::<KernelTime>::new(), HashMap::new(), Vec::new());
    let mut devices = Vec::<Timed>::new();
    for launch in launches {
        let (step, mut device, mut is_new_call) = (launch.step.as_ref(), 0, true);
        if let Some(step) = step {
            device = devices.iter().position(|known| *known.id == step.device).unwrap_or_else(|| {
                let id = &step.device;
                devices.push(Timed { id, peaks: Peaks::of(id), first: launch.time.start, last: None });
                devices.len() - 1
            });
            is_new_call = !devices[device].last.replace(step).is_some_and(|last| Arc::ptr_eq(last, step));
        }
        let new = describe(launch);
        let place = *places.entry((new.name.clone(), new.shapes.clone())).or_insert_with(|| {
            kernels.push(new);
            kernels.len() - 1
        });
        let (kernel, time) = (&mut kernels[place], launch.time.end - launch.time.start);
        kernel.time += time;
        kernel.calls += u64::from(is_new_call);
        if let Some(cost) = step.and_then(|step| step.cost.as_ref()).filter(|_| is_new_call) {
            kernel.bytes += cost.bytes;
            kernel.flops += cost.flops;
            if let Some(peaks) = &devices[device].peaks {
                kernel.peak_bytes_per_second = Some(peaks.bytes_per_second);
                kernel.peak_flops_per_second =
                    peaks.flops_per_second(cost, kerf_fusion::settings().f32_policy);
            }
        }
        let first = if device == 0 { launches[0].time.start } else { devices[device].first };
        let (name, shapes, start) =
            (kernel.name.clone(), kernel.shapes.clone(), launch.time.start.saturating_sub(first));
        events.push(Event { name, shapes, kernel: short(launch.kernel), device, start, time });
    }
    kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));

    let gpu_time: Duration = kernels.iter().map(|kernel| kernel.time).sum();
    let last = events.iter().map(|event| event.start + event.time).max();
    let (elapsed, count) = (elapsed.or(last).unwrap_or_default(), devices.len().max(1) as u32);
    let launching: Duration = launches.iter().map(|launch| launch.host).sum();
    let limit = match gpu_time / count {
        busy if busy >= elapsed.mul_f64(BUSY) => Limit::Gpu,
        busy if busy < elapsed.saturating_sub(launching / count).mul_f64(BUSY) => Limit::Host,
        _ => Limit::Launches,
    };
    let advice = advice(launches, limit, gpu_time);
    Profile { elapsed, gpu_time, launches: launches.len() as u64, limit, advice, kernels, events }
}

/// The entry of a launch, with nothing counted.
fn describe(launch: &Launch) -> KernelTime {
    let (name, shapes) = match launch.step.as_deref() {
        Some(RunningStep { kind: Some(kind), name, shapes, members: 1, .. }) => {
            (format!("{kind}: {name}"), shapes.clone())
        }
        Some(RunningStep { kind: Some(kind), name, shapes, members, .. }) => {
            (format!("{kind}: {name}"), format!("{shapes} and {} more", members - 1))
        }
        Some(RunningStep { name, shapes, .. }) => (format!("Burn: {name}"), shapes.clone()),
        None => (format!("Burn: {}", short(launch.kernel)), String::new()),
    };
    KernelTime { name, shapes, ..KernelTime::default() }
}

/// Burn's kernels are named by their types.
fn short(kernel: &'static str) -> &'static str {
    kernel.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(kernel)
}

fn advice(launches: &[Launch], limit: Limit, gpu_time: Duration) -> Vec<String> {
    let share = |is_wanted: &dyn Fn(Option<&RunningStep>) -> bool| {
        let wanted = launches.iter().filter(|launch| is_wanted(launch.step.as_deref()));
        wanted.map(|launch| launch.time.end - launch.time.start).sum::<Duration>().div_duration_f64(gpu_time)
    };
    let mut advice = Vec::new();
    if launches.iter().any(|launch| launch.step.as_ref().is_some_and(|step| step.is_first)) {
        return vec!["Kernels were compiled meanwhile, so profile a later step.".to_owned()];
    }
    let report = fuser::report();
    if limit != Limit::Gpu {
        advice.push(match (report.replays, report.unreplayed.first()) {
            (_, Some(why)) => format!("A Jit could not replay a function, because {}.", why.reason),
            (0, _) => "Replay the step with burn_kerf::Jit, read fewer results, or use a larger batch.".to_owned(),
            _ => "Read fewer results, use Kerf's optimizers, load data on another thread, or use a larger batch.".to_owned(),
        });
        let programs = || launches.iter().filter_map(|launch| Some(launch.step.as_ref()?.programs));
        let recompiled = report.recompiled.first().filter(|_| programs().min() < programs().max());
        advice.extend(
            recompiled
                .map(|change| format!("Programs keep being compiled, because {} changes.", change.what)),
        );
    }
    let on_burn = share(&|step| step.is_none_or(|step| step.kind.is_none()));
    if on_burn > NOTABLE {
        advice.push(format!(
            "Burn's kernels take {:.0}% of the GPU's time. The report says what was left to them.",
            100.0 * on_burn
        ));
    }
    let in_f32 = share(&|step| {
        let cost = step.filter(|step| step.could_mix).and_then(|step| step.cost.as_ref());
        cost.is_some_and(|cost| cost.flops > 0.0 && cost.dtype == DType::F32)
    });
    if in_f32 > NOTABLE {
        advice.push(format!(
            "Products in f32 take {:.0}% of the GPU's time. Try KERF_F32=bf16.",
            100.0 * in_f32
        ));
    }
    advice.extend(
        report
            .stored_attention
            .first()
            .map(|why| format!("Attention stored its scores, because {}.", why.reason)),
    );
    advice
}
