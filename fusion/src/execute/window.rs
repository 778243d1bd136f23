//! Runs a window for Burn.

use super::{
    call::call,
    capture::{Captured, GraphInputs, Successor, successors},
    cleanup::{Signs, Training},
    failure::Tensors,
    family::Member,
    programs::Programs,
    recovery::{Step, Updates},
    run::{Run, Unfused},
};
use crate::{
    counters::TOTALS,
    device::Device,
    settings::{STAND_IN, StandIn},
    trace::Trace,
};
use burn_ir::OperationIr;
use std::{cell::OnceCell, sync::Arc};

/// What earlier windows have left on a device.
#[derive(Default)]
pub struct DeviceHistory {
    training: Training,
    graph_inputs: GraphInputs,
    programs: Programs,
}

/// What earlier windows have left on one of its streams.
#[derive(Default)]
pub struct StreamHistory {
    step: Step,
    /// The number of the first buffer that was allocated since the stream's queue was last empty, if a capture has asked.
    pub first_buffer: Option<usize>,
}

pub struct CompiledWindow {
    member: Member,
    signs: Signs,
    updates: Updates,
    /// Found when a capture first needs them.
    successors: OnceCell<Vec<Successor>>,
}

impl CompiledWindow {
    pub fn new(operations: Vec<OperationIr>) -> Self {
        let trace = Trace::new(operations);
        let (signs, updates, successors) = (Signs::of(&trace), Updates::default(), OnceCell::new());
        Self { member: Member::new(trace), signs, updates, successors }
    }

    pub fn operations(&self) -> &[OperationIr] {
        &self.member.trace.operations
    }

    pub fn run(
        &mut self,
        device: &Arc<Device>,
        DeviceHistory { training, graph_inputs, programs }: &mut DeviceHistory,
        stream: &mut StreamHistory,
        context: &mut Tensors,
        unfused: Unfused,
    ) {
        let trace = &*self.member.trace.clone();
        training.before(&self.signs, &device.client);
        let captured = Captured::among_inputs(device, trace, graph_inputs, &mut stream.first_buffer, context);
        // A replay runs no host code, so a captured step cannot be undone.
        let guard = if device.client.is_capturing() {
            None
        } else {
            stream.step.before(device, trace, &mut self.updates, context)
        };

        let (slots, call, scalars) = call(device, trace, context);
        let executable = programs.executable(device, &mut self.member, call, &scalars);
        TOTALS.lock().merge(&executable.program().counters);
        if let Some(StandIn::Card(_, show)) = STAND_IN.get() {
            show(&executable.program().outline(&executable.sizes, &device.target));
        }
        let (executable, jobs) = (&executable, Vec::new());
        let captured =
            Run { device, trace, executable, slots, scalars, jobs, captured }.run(context, unfused);

        if let Some(guard) = guard {
            guard.after(device, context);
        }
        if let Some(captured) = captured {
            captured.write_back(self.successors.get_or_init(|| successors(trace)), graph_inputs, context);
        }
    }
}
