//! Plans of one kind, launched one after another.

use super::{
    planned::{Buffers, HostBuffers, Planned, Sizes},
    queue::Queue,
};

/// They take the buffers in turn, and as many each.
pub struct InTurn<P>(pub Vec<P>);

impl<P: Planned> Planned for InTurn<P> {
    fn sizes(&self) -> Sizes {
        self.0.iter().map(P::sizes).sum()
    }

    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers) {
        buffers.among(&self.0).for_each(|(plan, own)| plan.enqueue(queue, &own));
    }

    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>> {
        buffers.among(&self.0).flat_map(|(plan, own)| plan.on_host(&own)).collect()
    }

    fn verify(&self, buffers: &HostBuffers) -> Result<(), String> {
        buffers.among(&self.0).try_for_each(|(plan, own)| plan.verify(&own))
    }
}
