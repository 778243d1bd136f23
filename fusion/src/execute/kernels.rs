//! The steps that launch Kerf's kernels.

use super::{deferred::Job, failure::Failure, host, run::Run, slot::Slot};
use crate::{
    device::BATCH,
    settings::{Checks, interprets, simulation},
};
use cubecl::server::Handle;
use kerf_compiler::program::{Allocation, Output, Step};
use kerf_core::launch::{Buffers, Stop};
use smallvec::SmallVec;

impl Run<'_> {
    pub(super) fn launch(&mut self, number: usize) {
        let (step, device) = (&self.executable.program.steps[number], self.device);
        let is_whole = step.inputs.iter().all(|&buffer| self.slots[buffer].failure().is_none());
        // A waiting job holds its buffers, which would keep Burn from writing to a captured one in place.
        let defers = is_whole && self.executable.has_run(number) && self.captured.is_none();
        if let Some(backlog) = device.backlog.as_ref().filter(|_| defers) {
            let allocations = self.allocate(step, |bytes| backlog.thread.promise(bytes));
            let (handles, scalars) = (self.handles(step).cloned().collect(), step.scalars(&self.scalars));
            self.jobs.push(Job { step: number, allocations, handles, scalars });
            // The GPU can start while the rest of a long program is bound.
            if self.jobs.len() == BATCH && backlog.is_idle() {
                self.send_jobs();
            }
            return;
        }
        self.send_jobs();
        self.allocate(step, |bytes| device.client.empty(bytes));
        if is_whole { self.launch_now(number) } else { self.launch_around_failures(number) }
    }

    /// An input that has failed spoils only the outputs that depend on it. The kernel reads any memory in its place.
    fn launch_around_failures(&mut self, number: usize) {
        let step = &self.executable.program.steps[number];
        let failed =
            step.inputs.iter().filter_map(|&buffer| Some((buffer, self.slots[buffer].failure()?.clone())));
        let failed: Vec<_> = failed.collect();
        let failure_of = |output: &Output| {
            let mut sources =
                step.inputs.iter().enumerate().filter(|(input, _)| output.sources >> input & 1 == 1);
            sources.find_map(|(_, &buffer)| self.slots[buffer].failure().cloned())
        };
        let failures: Vec<_> = step.outputs.iter().map(failure_of).collect();
        if failures.iter().any(Option::is_none) {
            for &(buffer, _) in &failed {
                self.slots[buffer] =
                    Slot::Memory(self.device.client.empty(self.executable.program.buffers[buffer].bytes));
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

    /// Gives memory to the outputs of `step`, and to those that share it. Returns what is new.
    fn allocate(&mut self, step: &Step, new: impl Fn(usize) -> Handle) -> SmallVec<[Handle; 1]> {
        let allocate = |Allocation { bytes, parts }: &Allocation| {
            let memory = new(*bytes);
            for &(buffer, offset) in parts {
                let after = bytes - offset - self.executable.program.buffers[buffer].bytes;
                self.slots[buffer] =
                    Slot::Memory(memory.clone().offset_start(offset as u64).offset_end(after as u64));
            }
            memory
        };
        let allocated = step.allocations.iter().map(allocate).collect();
        self.take_over(step);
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
    fn handles(&self, step: &Step) -> impl Iterator<Item = &Handle> {
        let outputs = step.outputs.iter().map(|output| &output.buffer);
        step.inputs.iter().chain(outputs).map(|&buffer| self.slots[buffer].memory())
    }

    fn launch_now(&mut self, number: usize) {
        let step = &self.executable.program.steps[number];
        let (handles, scalars) = (self.handles(step).collect::<Vec<_>>(), step.scalars(&self.scalars));
        let (inputs, outputs) = handles.split_at(step.inputs.len());
        if let Err(stop) = self.compute(number, &Buffers { inputs, outputs, scalars: &scalars }) {
            // A kernel that does not compile marks its outputs too, so the cause is only among the inputs then.
            let (suspects, cause) = match stop {
                Stop::Marked => (&handles[..], "the device could not run one of Kerf's kernels".to_owned()),
                Stop::Failed(cause) => (inputs, cause),
            };
            let marked = suspects.iter().find_map(|buffer| Failure::of_buffer(self.device, buffer));
            self.fail(step, &marked.unwrap_or_else(|| Failure::new(cause)));
        }
    }

    fn compute(&self, number: usize, buffers: &Buffers) -> Result<(), Stop> {
        let (client, executable, steps) =
            (&self.device.client, self.executable, &self.executable.program.steps);
        let is_new = || {
            let plan = steps[number].work.plan_address();
            !executable.has_run(number)
                && steps[..number].iter().all(|earlier| earlier.work.plan_address() != plan)
        };
        match self.device.settings.checks {
            _ if simulation().is_some() => Ok(()),
            _ if interprets() => {
                host::interpret(executable.plan(number), client, buffers).map_err(Stop::Failed)
            }
            Checks::Verify if !client.is_capturing() && is_new() => {
                // The launch may overwrite its inputs.
                let inputs = host::read(client, buffers.inputs);
                executable.enqueue(number, client, buffers)?;
                // A launch that failed has nothing to verify, and reading its result gives the true cause.
                let (Ok(inputs), Ok(outputs)) = (inputs, host::read(client, buffers.outputs)) else {
                    return Ok(());
                };
                host::with_buffers(&inputs, &outputs, buffers.scalars, |buffers| {
                    executable.plan(number).verify(buffers)
                })
                .map_err(|error| Stop::Failed(format!("Kerf failed its check against f64: {error}")))
            }
            _ => executable.enqueue(number, client, buffers),
        }
    }
}
