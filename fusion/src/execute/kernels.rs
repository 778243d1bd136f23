//! The steps that launch Kerf's kernels.

use super::{deferred::Job, failure::Failure, host, run::Run, slot::Slot};
use crate::settings::{STAND_IN, StandIn};
use cubecl::server::Handle;
use kerf_compiler::program::{Allocation, BufferId, Output, Step};
use kerf_core::{compile, launch::Buffers};
use smallvec::SmallVec;

/// The buffers whose contents matter to a step: its inputs, and those that it writes only a part of.
fn needed(step: &Step) -> impl Iterator<Item = BufferId> {
    step.inputs
        .iter()
        .copied()
        .chain(step.outputs.iter().filter(|output| output.is_part).map(|output| output.buffer))
}

impl Run<'_> {
    pub(super) fn launch(&mut self, number: usize) {
        let (step, device) = (&self.executable.program().steps[number], self.device);
        let is_whole = needed(step).all(|buffer| self.slots[buffer].failure().is_none());
        // A waiting job holds its buffers, which would keep Burn from writing to a captured one in place.
        let defers = is_whole
            && self.captured.is_none()
            && (self.executable.plan(step).has_run() || self.defers_first_launches());
        if let Some(backlog) = device.backlog.as_ref().filter(|_| defers) {
            let allocations = self.allocate(number, |bytes| backlog.thread.promise(bytes));
            let (handles, scalars) =
                (self.handles(step).collect(), step.scalars(&self.scalars, &self.executable.sizes));
            return self.batch.push(
                Job { step: number, allocations, handles, scalars },
                self.executable,
                device,
            );
        }
        self.send_jobs();
        self.allocate(number, |bytes| device.client.empty(bytes));
        if is_whole { self.launch_now(number) } else { self.launch_around_failures(number) }
    }

    /// In a cold start, the device's thread waits for each compile. Later windows are then seen early, and their kernels
    /// compile meanwhile.
    fn defers_first_launches(&self) -> bool {
        STAND_IN.get().is_none()
            && !self.device.settings.verifies
            && compile::statistics::kernels() > 0
            && !self.device.client.is_capturing()
    }

    /// An input that has failed spoils only the outputs that depend on it. The kernel reads any memory in its place.
    fn launch_around_failures(&mut self, number: usize) {
        let step = &self.executable.program().steps[number];
        let failed = needed(step).filter_map(|buffer| Some((buffer, self.slots[buffer].failure()?.clone())));
        let failed: Vec<_> = failed.collect();
        let failure_of = |output: &Output| {
            let sources =
                step.inputs.iter().enumerate().filter(|(input, _)| output.sources >> input & 1 == 1);
            let mut sources =
                sources.map(|(_, buffer)| buffer).chain(output.is_part.then_some(&output.buffer));
            sources.find_map(|&buffer| self.slots[buffer].failure().cloned())
        };
        let failures: Vec<_> = step.outputs.iter().map(failure_of).collect();
        if failures.iter().any(Option::is_none) {
            for &(buffer, _) in &failed {
                self.slots[buffer] =
                    Slot::Memory(self.device.client.empty(self.executable.buffer_bytes(buffer)));
            }
            self.take_over(step);
            self.launch_now(number);
        }
        let spoiled =
            step.outputs.iter().zip(failures).filter_map(|(output, failure)| Some((output.buffer, failure?)));
        failed
            .into_iter()
            .chain(spoiled)
            .for_each(|(buffer, failure)| self.slots[buffer] = Slot::Failed(failure));
    }

    /// Gives memory to the outputs of a step, and to those that share it. Returns what is new.
    fn allocate(&mut self, number: usize, new: impl Fn(usize) -> Handle) -> SmallVec<[Handle; 1]> {
        let allocate = |Allocation { bytes, parts }: &Allocation| {
            let memory = new(*bytes);
            for &(buffer, offset) in parts {
                let after = bytes - offset - self.executable.buffer_bytes(buffer);
                self.slots[buffer] =
                    Slot::Memory(memory.clone().offset_start(offset as u64).offset_end(after as u64));
            }
            memory
        };
        let allocated = self.executable.allocations[number].iter().map(allocate).collect();
        self.take_over(&self.executable.program().steps[number]);
        allocated
    }

    fn take_over(&mut self, step: &Step) {
        for output in &step.outputs {
            if let Some(input) = output.over {
                self.slots[output.buffer] = self.slots[step.inputs[input]].clone();
            }
        }
    }

    /// The inputs, and then the outputs.
    fn handles(&self, step: &Step) -> impl Iterator<Item = Handle> {
        let memory = |buffer: BufferId| self.slots[buffer].memory().clone();
        let outputs = step.outputs.iter().map(move |output| match output.unbound {
            0 => memory(output.buffer),
            unbound => memory(output.buffer).offset_end(unbound as u64),
        });
        step.inputs.iter().copied().map(memory).chain(outputs)
    }

    fn launch_now(&mut self, number: usize) {
        let step = &self.executable.program().steps[number];
        let (owned, scalars) =
            (Vec::from_iter(self.handles(step)), step.scalars(&self.scalars, &self.executable.sizes));
        let (plan, handles) = (self.executable.plan(step), Vec::from_iter(&owned));
        let (inputs, outputs) = handles.split_at(step.inputs.len());
        let (buffers, client) = (&Buffers { inputs, outputs, scalars: &scalars }, &self.device.client);
        // A kernel that does not compile marks its outputs too, so the cause is only among the inputs then.
        let mut suspects = inputs;
        let mut enqueue = || {
            plan.enqueue(client, buffers).map_err(|failure| {
                if let compile::Failure::Device(_) = failure {
                    suspects = &handles;
                }
                failure.to_string()
            })
        };
        let outcome = match STAND_IN.get() {
            Some(StandIn::Card(..)) => Ok(()),
            Some(StandIn::Host) => host::interpret(plan.get(), client, buffers, &step.outputs),
            None if self.device.settings.verifies && !client.is_capturing() && !plan.has_run() => {
                host::verify(plan.get(), client, buffers, enqueue)
            }
            None => enqueue(),
        };
        if let Err(cause) = outcome {
            let marked = suspects.iter().find_map(|buffer| Failure::of_buffer(self.device, buffer));
            self.fail(step, &marked.unwrap_or_else(|| Failure::new(cause)));
        }
    }
}
