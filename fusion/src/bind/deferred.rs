//! Leaving launches that have run before to the device's thread, so that they overlap Burn's recording.

use super::enqueue::enqueue;
use crate::{backlog, coverage::Coverage, program::Program};
use cubecl::server::Handle;
use kerf_core::launch::mark_unwritten;
use kerf_nn::Buffers;
use smallvec::SmallVec;
use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

/// One step, with all that it needs.
pub struct Job {
    pub step: usize,
    /// Promised buffers, to be backed first.
    pub allocations: SmallVec<[Handle; 1]>,
    /// The inputs, and then the outputs.
    pub handles: Vec<Handle>,
    pub scalars: Vec<f32>,
}

/// Each job holds its buffers until it is launched, and no longer, so memory is freed in the program's order.
pub fn send(jobs: Vec<Job>, program: &Arc<Program>, coverage: &Arc<Coverage>) {
    let Some(thread) = coverage.thread.as_ref().filter(|_| !jobs.is_empty()) else { return };
    let (program, own) = (program.clone(), coverage.clone());
    backlog::send(thread, jobs.len(), move || jobs.into_iter().for_each(|job| job.launch(&program, &own)));
}

impl Job {
    fn launch(self, program: &Program, coverage: &Coverage) {
        let (step, client) = (&program.steps[self.step], &coverage.client);
        let thread = coverage.thread.as_ref().expect("it runs on that thread");
        self.allocations.into_iter().for_each(|buffer| thread.back(buffer));
        let handles: SmallVec<[&Handle; 16]> = self.handles.iter().collect();
        let (inputs, outputs) = handles.split_at(step.inputs.len());
        let buffers = Buffers { inputs, outputs, scalars: &self.scalars };
        let outcome =
            catch_unwind(AssertUnwindSafe(|| enqueue(step, client, &buffers).map_err(|stop| stop.cause())));
        if !matches!(outcome, Ok(Ok(()))) {
            outcome.into_iter().filter_map(Result::err).for_each(|cause| log::error!("{cause}"));
            mark_unwritten(client, outputs);
        }
    }
}
