//! Leaving launches to the device's thread, so that they overlap Burn's recording.

use super::{
    attribution::{Attribution, is_profiling},
    executable::Executable,
};
use crate::device::{BATCH, Device};
use cubecl::server::Handle;
use kerf_core::{
    compile::Failure,
    launch::{Buffers, Direct, mark_unwritten_by},
};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// The most steps of a batch.
const MAX_JOBS: usize = 256;
/// A batch has all its buffers at once, so it allocates no more than this, unless it is one step.
const MAX_BYTES: usize = 16 << 20;

/// One step, with all that it needs.
pub struct Job {
    pub step: usize,
    /// Promised buffers, to be backed first.
    pub allocations: SmallVec<[Handle; 1]>,
    /// The inputs, and then the outputs.
    pub handles: Vec<Handle>,
    pub scalars: Vec<f32>,
}

/// Steps that go to the device's thread together. Each run of a program has the same batches, so each can become a graph.
#[derive(Default)]
pub struct Batch {
    jobs: Vec<Job>,
    bytes: usize,
    /// Whether one is a first launch. The batch then takes its buffers one step at a time, and so may be long.
    is_cold: bool,
}

impl Batch {
    /// Adds `job`, and first sends those before it if they are enough.
    pub fn push(&mut self, job: Job, executable: &Arc<Executable>, device: &Arc<Device>) {
        let bytes: usize = job.allocations.iter().map(|buffer| buffer.size() as usize).sum();
        // The first batches are short, so that the GPU starts while the rest of a long program is bound.
        let most = self.jobs.first().map_or(0, |first| (2 * first.step).clamp(BATCH, MAX_JOBS));
        if !self.is_cold && (self.jobs.len() >= most || self.bytes + bytes > MAX_BYTES) {
            self.send(executable, device);
        }
        self.is_cold |= !executable.plan(&executable.program().steps[job.step]).has_run();
        self.jobs.push(job);
        self.bytes = self.bytes.saturating_add(bytes);
    }

    /// Each job holds its buffers until it is launched, and no longer, so memory is freed in the program's order.
    pub fn send(&mut self, executable: &Arc<Executable>, device: &Arc<Device>) {
        let Self { jobs, is_cold, .. } = std::mem::take(self);
        let Some(backlog) = device.backlog.as_ref().filter(|_| !jobs.is_empty()) else { return };
        let (executable, device) = (executable.clone(), device.clone());
        backlog.send(jobs.len(), move || {
            let direct = device.direct.as_ref().filter(|_| !is_cold);
            if !is_profiling() {
                return launch(jobs, &executable, &device, direct);
            }
            for job in jobs {
                let _attribution = Attribution::to(&device, &executable, job.step);
                launch(vec![job], &executable, &device, direct);
            }
        });
    }
}

fn launch(mut jobs: Vec<Job>, executable: &Executable, device: &Device, direct: Option<&Direct>) {
    if let Some(direct) = direct {
        jobs.iter_mut().for_each(|job| job.back(device));
        let outcome = catch_unwind(AssertUnwindSafe(|| launch_directly(&jobs, executable, direct)));
        match outcome.unwrap_or_else(|_| Some(Err("a direct launch panicked".to_owned()))) {
            Some(Ok(())) => return,
            Some(Err(cause)) => return jobs.iter().for_each(|job| job.fail(&cause, executable, device)),
            None => {}
        }
    }
    for mut job in jobs {
        job.back(device);
        let (plan, handles) =
            (executable.plan(&executable.program().steps[job.step]), Vec::from_iter(&job.handles));
        match catch_unwind(AssertUnwindSafe(|| {
            plan.enqueue(&device.client, &job.buffers(&handles, executable))
        })) {
            Ok(Ok(())) => {}
            // The outputs have the device's own error, which tells a lack of memory from the rest.
            Ok(Err(Failure::Device(_))) => {}
            Ok(Err(failure)) => job.fail(&failure.to_string(), executable, device),
            Err(_) => job.fail("a launch panicked", executable, device),
        }
    }
}

fn launch_directly(jobs: &[Job], executable: &Executable, direct: &Direct) -> Option<Result<(), String>> {
    let handles = Vec::from_iter(jobs.iter().flat_map(|job| &job.handles));
    let (mut rest, mut batch) = (&handles[..], Vec::with_capacity(jobs.len()));
    for job in jobs {
        let template = executable.plan(&executable.program().steps[job.step]).template(direct)?;
        batch.push((template, job.buffers(rest.split_off(..job.handles.len())?, executable)));
    }
    direct.launch(&batch, executable.graphs.lock().entry((jobs[0].step, jobs.len())).or_default())
}

impl Job {
    fn back(&mut self, device: &Device) {
        let thread = &device.backlog.as_ref().expect("this runs on the device's thread").thread;
        self.allocations.drain(..).for_each(|buffer| thread.back(buffer));
    }

    /// `handles` are its own.
    fn buffers<'a>(&'a self, handles: &'a [&'a Handle], executable: &Executable) -> Buffers<'a> {
        let (inputs, outputs) = handles.split_at(executable.program().steps[self.step].inputs.len());
        Buffers { inputs, outputs, scalars: &self.scalars }
    }

    fn fail(&self, cause: &str, executable: &Executable, device: &Device) {
        log::error!("{cause}");
        let handles = Vec::from_iter(&self.handles);
        mark_unwritten_by(&device.client, self.buffers(&handles, executable).outputs, as_kernel_name(cause));
    }
}

/// CubeCL's error has room only for the name of a kernel, which must last for good.
fn as_kernel_name(cause: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let (name, mut names) = (format!("in place of one of Kerf's, because {cause}"), NAMES.lock());
    let kept = names.get(&*name).copied().unwrap_or_else(|| name.leak());
    names.insert(kept);
    kept
}
