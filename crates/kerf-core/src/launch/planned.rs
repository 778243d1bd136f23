//! The one interface through which a compiled program launches any kind of kernel.

use crate::compile::Urgency;
use cubecl::{prelude::Client, server::Handle};

/// The memory and the scalars of one launch, in the order that its problem gives them.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a, B = &'a Handle> {
    pub inputs: &'a [B],
    pub outputs: &'a [B],
    pub scalars: &'a [f32],
}

/// A launch's buffers on the host, as bytes.
pub type HostBuffers<'a> = Buffers<'a, &'a [u8]>;

impl<B> Buffers<'_, B> {
    /// The buffers of problem number `slot`, where `count` problems of one kind share a launch.
    pub fn of_slot(&self, slot: usize, count: usize) -> Self {
        fn part<T>(all: &[T], slot: usize, count: usize) -> &[T] {
            &all[slot * all.len() / count..][..all.len() / count]
        }
        let (inputs, outputs) = (part(self.inputs, slot, count), part(self.outputs, slot, count));
        Self { inputs, outputs, scalars: part(self.scalars, slot, count) }
    }
}

/// Why a launch made no result.
#[derive(Debug)]
pub enum Stop {
    /// CubeCL has marked the outputs as unwritten, as it does when memory runs out or an input has failed.
    Marked,
    Failed(String),
}

/// All of a launch but its buffers.
pub trait Planned: Send + Sync {
    /// Starts to compile the kernels in the background, where that can be done.
    fn compile_ahead(&self, client: &Client, urgency: Urgency);

    /// Queues the first launch, and may wait to hear that it was queued. If the kernels do not compile and another plan's
    /// do, this launches and returns that plan.
    fn load(&self, client: &Client, buffers: &Buffers) -> Result<Option<Box<dyn Planned>>, Stop>;

    /// Queues a later launch without waiting. If it finds no memory, reading an output is the error.
    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Stop>;

    /// Computes the outputs in f64. `buffers.outputs` gives only their sizes.
    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>>;

    /// Checks samples of a finished launch's outputs against f64.
    fn verify(&self, buffers: &HostBuffers) -> Result<(), String>;
}
