//! Plans that are launched one after another.

use super::{
    planned::{Buffers, HostBuffers, Planned, Sizes},
    queue::Queue,
};

/// They take the buffers in turn.
pub struct InTurn<P>(pub Vec<P>);

impl<P: Planned> Planned for InTurn<P> {
    fn sizes(&self) -> Sizes {
        self.0.iter().map(P::sizes).sum()
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        buffers
            .divided(&self.0, |plan| plan.sizes().counts())
            .for_each(|(plan, own)| plan.enqueue(queue, &own));
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        buffers
            .divided(&self.0, |plan| plan.sizes().counts())
            .flat_map(|(plan, own)| plan.on_host(&own))
            .collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        buffers.divided(&self.0, |plan| plan.sizes().counts()).try_for_each(|(plan, own)| plan.verify(&own))
    }
}
