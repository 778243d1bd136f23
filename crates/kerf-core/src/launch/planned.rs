//! The one interface through which a compiled program launches any kind of kernel.

use super::queue::Queue;
use crate::{
    compile::{self, Failure, Urgency},
    global::alignment,
};
use cubecl::{prelude::*, server::Handle};
use smallvec::SmallVec;
use std::iter::Sum;

/// The memory and the scalars of one launch, in the order that its problem gives them.
#[derive(Clone, Copy, Debug)]
pub struct Buffers<'a, B = &'a Handle> {
    pub inputs: &'a [B],
    pub outputs: &'a [B],
    pub scalars: &'a [f32],
}

/// A launch's buffers on the host, as bytes.
pub type HostBuffers<'a> = Buffers<'a, &'a [u8]>;

impl<'a, B> Buffers<'a, B> {
    /// Each of `plans`, which are of one kind and share a launch, with its own buffers.
    pub fn among<P>(&self, plans: &'a [P]) -> impl Iterator<Item = (&'a P, Self)> {
        let counts = [self.inputs.len(), self.outputs.len(), self.scalars.len()];
        self.divided(plans, move |_| counts.map(|count| count / plans.len()))
    }

    /// The same for plans that each take their own `counts` of inputs, outputs and scalars.
    pub fn divided<P>(
        &self,
        plans: &'a [P],
        counts: impl Fn(&P) -> [usize; 3],
    ) -> impl Iterator<Item = (&'a P, Self)> {
        let mut rest = Self { ..*self };
        plans.iter().map(move |plan| (plan, rest.take(counts(plan))))
    }

    /// Takes this many inputs, outputs and scalars off its front.
    pub fn take(&mut self, [inputs, outputs, scalars]: [usize; 3]) -> Self {
        const THERE: &str = "the buffers were checked";
        Self {
            inputs: self.inputs.split_off(..inputs).expect(THERE),
            outputs: self.outputs.split_off(..outputs).expect(THERE),
            scalars: self.scalars.split_off(..scalars).expect(THERE),
        }
    }
}

/// The bytes that a launch needs of each buffer, and how many scalars it takes.
#[derive(Default)]
pub struct Sizes {
    pub inputs: SmallVec<[usize; 8]>,
    pub outputs: SmallVec<[usize; 8]>,
    pub scalars: usize,
}

impl Sizes {
    /// How many inputs, outputs and scalars there are.
    pub fn counts(&self) -> [usize; 3] {
        [self.inputs.len(), self.outputs.len(), self.scalars]
    }

    pub(super) fn fit(&self, client: &Client, buffers: &Buffers) -> bool {
        let (service, alignment) = (client.service_id(), alignment(client) as u64);
        let holds = |(handle, &bytes): (&&Handle, &usize)| {
            let is_aligned = handle.offset_start.unwrap_or(0).is_multiple_of(alignment);
            bytes == 0 || (handle.service == service && handle.size_in_used() >= bytes as u64 && is_aligned)
        };
        let fit = |handles: &[&Handle], bytes: &[usize]| {
            handles.len() == bytes.len() && handles.iter().zip(bytes).all(holds)
        };
        fit(buffers.inputs, &self.inputs)
            && fit(buffers.outputs, &self.outputs)
            && buffers.scalars.len() == self.scalars
    }
}

/// Those of several problems that take their buffers in turn.
impl Sum for Sizes {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::default(), |mut all, next| {
            all.inputs.extend(next.inputs);
            all.outputs.extend(next.outputs);
            Self { scalars: all.scalars + next.scalars, ..all }
        })
    }
}

/// All of a launch but its buffers.
pub trait Planned: Send + Sync {
    fn sizes(&self) -> Sizes;

    /// `buffers` must have passed [`Self::check`]. Its launches must not depend on the values of the scalars.
    fn enqueue(&self, queue: &mut Queue, buffers: &Buffers);

    /// Computes the outputs in f64. A plan that can write a part of a buffer leaves the rest as `buffers.outputs` has it.
    fn on_host(&self, buffers: &HostBuffers) -> Vec<Vec<u8>>;

    /// Checks samples of a finished launch's outputs against f64.
    fn verify(&self, buffers: &HostBuffers) -> Result<(), String>;

    /// Queues the first launch. If the kernels do not compile and another plan's do, this launches and returns that plan.
    fn load(&self, client: &Client, buffers: &Buffers) -> Result<Option<Box<dyn Planned>>, Failure> {
        load(self, client, buffers).map(|()| None)
    }

    /// Queues a later launch without waiting. If it finds no memory, reading an output is the error.
    fn run(&self, client: &Client, buffers: &Buffers) -> Result<(), Failure> {
        self.check(client, buffers).map(|()| self.enqueue(&mut Queue::new(client), buffers))
    }

    /// With the checks of its plan, this is what keeps a kernel inside its buffers.
    fn check(&self, client: &Client, buffers: &Buffers) -> Result<(), Failure> {
        if self.sizes().fit(client, buffers) { Ok(()) } else { Err(Failure::Buffers) }
    }

    /// Whether all its kernels have run on `client`, so that it needs no [first launch](Self::load).
    fn is_loaded(&self, client: &Client) -> bool {
        compile::are_loaded(client, &self.kernels(client))
    }

    /// Starts to compile the kernels in the background, where that can be done.
    fn compile_ahead(&self, client: &Client, urgency: Urgency) {
        compile::start(client, || self.kernels(client), urgency);
    }

    /// The kernels of one launch, for a compiler. Any client will do, and nothing runs.
    fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        Queue::kernels(client, |queue| {
            let Sizes { inputs, outputs, scalars } = self.sizes();
            let handles =
                [inputs, outputs].map(|all| Vec::from_iter(all.iter().map(|&bytes| queue.workspace(bytes))));
            let [inputs, outputs] = &handles.each_ref().map(Vec::from_iter);
            self.enqueue(queue, &Buffers { inputs, outputs, scalars: &vec![0.0; scalars] });
        })
    }
}

/// Queues a plan's first launch. If one of its kernels is new, this waits to hear that it was queued.
pub fn load(plan: &(impl Planned + ?Sized), client: &Client, buffers: &Buffers) -> Result<(), Failure> {
    if plan.is_loaded(client) {
        return plan.run(client, buffers);
    }
    plan.check(client, buffers)?;
    Queue::checked(client, buffers.inputs, buffers.outputs, |queue| plan.enqueue(queue, buffers))
}
