//! Saying which step a launch belongs to, while a profile is taken.
//!
//! CubeCL tells an observer of each launch on the thread that makes it. So that thread holds its step for as long.

use super::executable::{Executable, Plan};
use crate::{counters, device::Device};
use kerf_compiler::{
    kernels::Cost,
    program::{Topic, Work},
};
use kerf_core::Dims;
use parking_lot::Mutex;
use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// The profiles that are being taken.
pub static PROFILES: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static RUNNING: RefCell<Option<Arc<RunningStep>>> = const { RefCell::new(None) };
}

/// A kernel's first launch moves to the device's thread, so its step is kept where any thread finds it.
static FIRST: Mutex<Option<Arc<RunningStep>>> = Mutex::new(None);

/// One run of a step of a program, which may take several launches.
pub struct RunningStep {
    /// Where it runs.
    pub device: cubecl::Device,
    /// The kind of its kernel, or `None` for Burn's work.
    pub kind: Option<&'static str>,
    /// What it computes, in words.
    pub name: String,
    /// The type and the shapes of its operands, or of its result.
    pub shapes: String,
    /// The problems that share its launch.
    pub members: usize,
    /// What it must move and multiply, where Kerf knows that.
    pub cost: Option<Cost>,
    /// Whether its kernels have yet to be compiled or loaded.
    pub is_first: bool,
    /// How many programs the process has compiled so far.
    pub programs: u64,
    /// Whether the device has mixed precision, and the settings leave that off.
    pub could_mix: bool,
}

impl RunningStep {
    /// The step that this thread is launching.
    pub fn current() -> Option<Arc<Self>> {
        RUNNING.with_borrow(Clone::clone).or_else(|| FIRST.lock().clone())
    }

    fn new(device: &Device, executable: &Executable, number: usize) -> Self {
        let (program, sizes) = (executable.program(), &executable.sizes);
        let step = &program.steps[number];
        let cost = if let Work::Launch(launch) = step.work {
            Some(program.launches[launch].cost(sizes))
        } else {
            None
        };
        let result = step.outputs.first().map(|output| &program.buffers[output.buffer]);
        let of_result =
            || result.map(|result| format!("{} {:?}", result.dtype, sizes.all::<Dims>(&result.shape)));
        let is_new = |plan: &Plan| !plan.has_run() && !plan.get().is_loaded(&device.client);
        Self {
            device: device.id.clone(),
            kind: cost.is_some().then_some(step.kind),
            name: if step.name.is_empty() { "copy" } else { &step.name }.to_owned(),
            shapes: cost.as_ref().map(|cost| cost.shapes.clone()).or_else(of_result).unwrap_or_default(),
            members: step.members,
            is_first: cost.is_some() && is_new(executable.plan(step)),
            programs: counters::TOTALS.lock().total(Topic::Programs),
            could_mix: device.target.mixed_type.is_some() && device.target.narrow().is_none(),
            cost,
        }
    }
}

pub fn is_profiling() -> bool {
    PROFILES.load(Relaxed) > 0
}

/// Until this is dropped, the thread's launches belong to one step.
pub struct Attribution(Option<Arc<RunningStep>>);

impl Attribution {
    pub fn to(device: &Device, executable: &Executable, step: usize) -> Option<Self> {
        let step = is_profiling().then(|| Arc::new(RunningStep::new(device, executable, step)))?;
        if step.is_first {
            *FIRST.lock() = Some(step.clone());
        }
        Some(Self(RUNNING.replace(Some(step))))
    }
}

impl Drop for Attribution {
    fn drop(&mut self) {
        if RUNNING.replace(self.0.take()).is_some_and(|step| step.is_first) {
            *FIRST.lock() = None;
        }
    }
}
