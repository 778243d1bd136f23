//! The steps that launch Kerf's kernels.

use super::{
    Run, Slot,
    deferred::Job,
    enqueue::{Stop, enqueue},
    host,
};
use crate::{
    backlog,
    failure::Failure,
    graph::Scalar,
    program::{Allocation, Output, Step},
    settings::{Checks, interprets, simulation},
};
use cubecl::server::Handle;
use kerf_nn::Buffers;
use smallvec::SmallVec;

impl Run<'_> {
    pub(super) fn launch(&mut self, number: usize) {
        let (step, coverage) = (&self.program.steps[number], self.coverage);
        let is_whole = step.inputs.iter().all(|&buffer| self.slots[buffer].failure().is_none());
        // A waiting job holds its buffers, which would keep Burn from writing to a captured one in place.
        let defers = is_whole && step.loaded.get().is_some() && self.captured.is_none();
        if let Some(thread) = coverage.thread.as_ref().filter(|_| defers) {
            let allocations = self.allocate(step, |bytes| thread.promise(bytes));
            let (handles, scalars) = (self.handles(step).cloned().collect(), self.scalars(step));
            self.jobs.push(Job { step: number, allocations, handles, scalars });
            // The GPU can start while the rest of a long program is bound.
            if self.jobs.len() == backlog::BATCH && backlog::is_idle() {
                self.send_jobs();
            }
            return;
        }
        self.send_jobs();
        self.allocate(step, |bytes| coverage.client.empty(bytes));
        if is_whole { self.launch_now(step) } else { self.launch_around_failures(step) }
    }

    /// An input that has failed spoils only the outputs that depend on it. The kernel reads any memory in its place.
    fn launch_around_failures(&mut self, step: &Step) {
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
                    Slot::Memory(self.coverage.client.empty(self.program.buffers[buffer].bytes));
            }
            self.take_over(step);
            self.launch_now(step);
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
                let after = bytes - offset - self.program.buffers[buffer].bytes;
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
            output
                .over
                .into_iter()
                .for_each(|input| self.slots[output.buffer] = self.slots[step.inputs[input]].clone());
        }
    }

    /// The inputs, and then the outputs.
    fn handles(&self, step: &Step) -> impl Iterator<Item = &Handle> {
        let outputs = step.outputs.iter().map(|output| &output.buffer);
        step.inputs.iter().chain(outputs).map(|&buffer| self.slots[buffer].memory())
    }

    fn scalars(&self, step: &Step) -> Vec<f32> {
        let value = |scalar: &Scalar| match *scalar {
            Scalar::Given(place) => self.scalars[place],
            Scalar::Known(value) => value,
        };
        step.scalars.iter().map(value).collect()
    }

    fn launch_now(&mut self, step: &Step) {
        let (handles, scalars) = (self.handles(step).collect::<Vec<_>>(), self.scalars(step));
        let (inputs, outputs) = handles.split_at(step.inputs.len());
        if let Err(stop) = self.compute(step, &Buffers { inputs, outputs, scalars: &scalars }) {
            // A kernel that does not compile marks its outputs too, so the cause is only among the inputs then.
            let suspects = if matches!(stop, Stop::Marked) { &handles[..] } else { inputs };
            let marked = suspects.iter().find_map(|buffer| Failure::of_buffer(self.coverage, buffer));
            self.fail(step, &marked.unwrap_or_else(|| Failure::new(stop.cause())));
        }
    }

    fn compute(&self, step: &Step, buffers: &Buffers) -> Result<(), Stop> {
        let (client, work) = (&self.coverage.client, &step.work);
        match self.coverage.settings.checks {
            _ if simulation().is_some() => Ok(()),
            _ if interprets() => host::interpret(work, client, buffers).map_err(Stop::Failed),
            Checks::Verify if step.loaded.get().is_none() && !client.is_capturing() && host::is_new(work) => {
                // The launch may overwrite them.
                let inputs = host::read(client, buffers.inputs);
                enqueue(step, client, buffers)?;
                // A launch that failed has nothing to verify, and reading its result gives the true cause.
                let (Ok(inputs), Ok(outputs)) = (inputs, host::read(client, buffers.outputs)) else {
                    return Ok(());
                };
                host::verify(work, &inputs, &outputs, buffers.scalars)
                    .map_err(|error| Stop::Failed(format!("Kerf failed its check against f64: {error}")))
            }
            _ => enqueue(step, client, buffers),
        }
    }
}
