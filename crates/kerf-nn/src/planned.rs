//! This crate's kernels as launches of a compiled program.

use crate::{attention, error::Error, launch::Launch, plan::Plan, reference::Reference, row_sums::RowSums};
use cubecl::prelude::Client;
use kerf_core::{
    compile::{self, Failure, Urgency},
    launch::{Buffers, HostBuffers, Planned, Stop},
};
use smallvec::SmallVec;
use std::sync::Arc;

/// The plans of one launch: one of any kind, or several [that can share](Plan::can_share) and have one
/// [identity](Plan::identity). They take the buffers in turn.
#[derive(Clone, Debug)]
pub struct Slots(pub Vec<Arc<Plan>>);

impl Slots {
    fn with<'a, B>(&'a self, buffers: &Buffers<'a, B>) -> SmallVec<[(&'a Plan, Buffers<'a, B>); 1]> {
        self.0.iter().enumerate().map(|(slot, plan)| (&**plan, buffers.of_slot(slot, self.0.len()))).collect()
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::Launch(Failure::Device(_)) => Self::Marked,
            Error::Launch(Failure::Panic(cause)) => Self::Failed(cause),
            Error::Launch(Failure::Compile(cause)) => Self::Failed(format!(
                "one of Kerf's kernels does not compile, which KERF_FUSION=off avoids: {cause}"
            )),
            error => Self::Failed(format!("Kerf could not launch a kernel: {error}")),
        }
    }
}

impl Planned for Slots {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        compile::start(client, self.0[0].kernels(client, self.0.len()), urgency);
    }

    fn load(&self, client: &Client, buffers: &Buffers) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(Launch(&self.with(buffers)).run(client).map(|()| None)?)
    }

    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Stop> {
        Ok(Launch(&self.with(buffers)).run_again(client)?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        let slots = self.with(buffers).into_iter();
        slots
            .flat_map(|(plan, slot)| Reference::new(&plan.problem, slot.inputs, slot.scalars).outputs())
            .collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        self.with(buffers).into_iter().try_for_each(|(plan, slot)| {
            Reference::new(&plan.problem, slot.inputs, slot.scalars).check_samples(slot.outputs)
        })
    }
}

impl Planned for RowSums {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        compile::start(client, self.kernels(client), urgency);
    }

    fn load(
        &self,
        client: &Client,
        Buffers { inputs, outputs, .. }: &Buffers,
    ) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(self.launch(client, [inputs[0], inputs[1], outputs[0]], false).map(|()| None)?)
    }

    fn run(&self, client: &Client, Buffers { inputs, outputs, .. }: &Buffers) -> Result<(), Stop> {
        Ok(self.launch(client, [inputs[0], inputs[1], outputs[0]], true)?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        vec![self.table_on_host(buffers.inputs[0], buffers.inputs[1])]
    }

    fn verify(&self, Buffers { inputs, outputs, .. }: &HostBuffers) -> Result<(), String> {
        self.check([inputs[0], inputs[1], outputs[0]])
    }
}

impl Planned for attention::Plan {
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        compile::start(client, self.kernels(client), urgency);
    }

    fn load(&self, client: &Client, buffers: &Buffers) -> Result<Option<Box<dyn Planned>>, Stop> {
        Ok(self.launch(client, buffers.inputs, buffers.outputs).map(|()| None)?)
    }

    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Stop> {
        Ok(self.launch_again(client, buffers.inputs, buffers.outputs)?)
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        attention::reference::Reference::new(&self.problem, buffers.inputs).outputs()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        attention::reference::Reference::new(&self.problem, buffers.inputs).check(buffers.outputs, false)
    }
}
