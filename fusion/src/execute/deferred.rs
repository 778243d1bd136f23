//! Leaving launches that have run before to the device's thread, so that they overlap Burn's recording.

use super::executable::Executable;
use crate::device::Device;
use cubecl::server::Handle;
use kerf_core::launch::{Buffers, mark_unwritten};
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
pub fn send(jobs: Vec<Job>, executable: &Arc<Executable>, device: &Arc<Device>) {
    let Some(backlog) = device.backlog.as_ref().filter(|_| !jobs.is_empty()) else { return };
    let (executable, device) = (executable.clone(), device.clone());
    backlog.send(jobs.len(), move || jobs.into_iter().for_each(|job| job.launch(&executable, &device)));
}

impl Job {
    fn launch(self, executable: &Executable, device: &Device) {
        let thread = &device.backlog.as_ref().expect("this runs on the device's thread").thread;
        self.allocations.into_iter().for_each(|buffer| thread.back(buffer));
        let handles: SmallVec<[&Handle; 16]> = self.handles.iter().collect();
        let step = &executable.program().steps[self.step];
        let (inputs, outputs) = handles.split_at(step.inputs.len());
        let buffers = Buffers { inputs, outputs, scalars: &self.scalars };
        let enqueue = AssertUnwindSafe(|| executable.plan(step).enqueue(&device.client, &buffers));
        match catch_unwind(enqueue) {
            Ok(Ok(())) => return,
            Ok(Err(failure)) => log::error!("{failure}"),
            Err(_) => {}
        }
        mark_unwritten(&device.client, outputs);
    }
}
