//! Runs a window for Burn, and caches its compiled programs by the sizes of a call.

use super::{
    call::call,
    capture::{Captured, GraphInputs, Successor, successors},
    cleanup::{Signs, Training},
    executable::Executable,
    failure::Tensors,
    forecast::compile_ahead,
    recovery::{Step, Updates},
    run::{Run, Unfused},
};
use crate::{
    counters::TOTALS,
    device::Device,
    settings::{STAND_IN, StandIn},
    trace::{Sizes, Trace},
};
use burn_ir::OperationIr;
use lru::LruCache;
use std::{cell::OnceCell, sync::Arc};

/// A window keeps programs for about this many operations in all, and for `MIN_PROGRAMS` sizes at least.
const KEPT_OPERATIONS: usize = 1 << 15;
const MIN_PROGRAMS: usize = 16;

/// What earlier windows have left on a device.
#[derive(Default)]
pub struct DeviceHistory {
    training: Training,
    graph_inputs: GraphInputs,
}

/// What earlier windows have left on one of its streams.
#[derive(Default)]
pub struct StreamHistory {
    step: Step,
    /// The number of the first buffer that was allocated since the stream's queue was last empty, if a capture has asked.
    pub first_buffer: Option<usize>,
}

pub struct CompiledWindow {
    pub trace: Trace,
    signs: Signs,
    updates: Updates,
    /// Found when a capture first needs them.
    successors: OnceCell<Vec<Successor>>,
    programs: LruCache<Sizes, Arc<Executable>>,
}

impl CompiledWindow {
    pub fn new(operations: Vec<OperationIr>) -> Self {
        let trace = Trace::new(operations);
        let (signs, updates, successors) = (Signs::of(&trace), Updates::default(), OnceCell::new());
        Self { trace, signs, updates, successors, programs: LruCache::unbounded() }
    }

    pub fn run(
        &mut self,
        device: &Arc<Device>,
        DeviceHistory { training, graph_inputs }: &mut DeviceHistory,
        stream: &mut StreamHistory,
        context: &mut Tensors,
        unfused: Unfused,
    ) {
        training.before(&self.signs, &device.client);
        let captured =
            Captured::among_inputs(device, &self.trace, graph_inputs, &mut stream.first_buffer, context);
        // A replay runs no host code, so a captured step cannot be undone.
        let guard = if device.client.is_capturing() {
            None
        } else {
            stream.step.before(device, &self.trace, &mut self.updates, context)
        };

        let (slots, sizes, scalars) = call(device, &self.trace, context);
        let executable = self.executable(device, sizes, &scalars);
        TOTALS.lock().merge(&executable.program.counters);
        if let Some(StandIn::Card(_, show)) = STAND_IN.get() {
            show(&executable.program.outline());
        }
        let (trace, executable, jobs) = (&self.trace, &executable, Vec::new());
        let captured =
            Run { device, trace, executable, slots, scalars, jobs, captured }.run(context, unfused);

        if let Some(guard) = guard {
            guard.after(device, context);
        }
        if let Some(captured) = captured {
            captured.write_back(self.successors.get_or_init(|| successors(trace)), graph_inputs, context);
        }
    }

    fn executable(&mut self, device: &Device, sizes: Sizes, scalars: &[f32]) -> Arc<Executable> {
        if let Some(known) = self.programs.get(&sizes).filter(|known| known.program.suits(scalars)) {
            return known.clone();
        }
        let executable = Arc::new(Executable::compile(device, &self.trace, &sizes, scalars));
        // Other sizes mostly need the same kernels.
        if self.programs.is_empty() {
            compile_ahead(&executable.program, device);
        }
        if self.programs.len() >= MIN_PROGRAMS.max(KEPT_OPERATIONS / self.trace.operations.len()) {
            self.programs.pop_lru();
        }
        self.programs.put(sizes, executable.clone());
        executable
    }
}
