//! Launching a group.

use super::plan::{GroupedPlan, Together};
use crate::{
    buffers::Buffers,
    error::{Error, Operand},
};
use cubecl::prelude::*;
use kerf_core::{
    Device,
    compile::{self, Failure, Urgency, statistics},
    launch::Queue,
};
use std::sync::atomic::Ordering::Relaxed;

impl GroupedPlan {
    /// Queues it on `client` with each product's buffers, and waits to hear that it was queued, though not for it to run.
    ///
    /// # Errors
    ///
    /// As for [`Plan::launch`](crate::Plan::launch), or an output overlaps a tensor of another product.
    pub fn launch(&self, client: &Client, buffers: &[Buffers]) -> Result<(), Error> {
        if self.device != Device::of(client) {
            return Err(Error::ForeignPlan);
        }
        self.check(client, buffers)?;
        if let Some(together) = self.together_on(client) {
            let operands =
                buffers.iter().flat_map(|set| [Operand::A, Operand::B].map(|side| set.handle(side)));
            let inputs: Vec<_> =
                operands.chain(buffers.iter().flat_map(|set| set.inputs.iter().copied())).collect();
            let outputs: Vec<_> =
                together.plans.iter().flat_map(|&(product, _)| buffers[product].outputs).copied().collect();
            match Queue::checked(client, &inputs, &outputs, |queue| together.enqueue(queue, buffers)) {
                Err(Failure::Compile(reason)) => {
                    let first_line = reason.lines().next().unwrap_or_default();
                    statistics::note(format!(
                        "a group's products run in turn, since its kernel does not compile: {first_line}"
                    ));
                    together.has_failed.store(true, Relaxed);
                }
                outcome => return outcome.map_err(Error::of_launch),
            }
        }
        self.start_compiling(client, Urgency::Needed);
        self.apart.iter().zip(buffers).try_for_each(|(plan, buffers)| plan.launch(client, buffers))
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the products.
    pub fn launch_again(&self, client: &Client, buffers: &[Buffers]) -> Result<(), Error> {
        self.check(client, buffers)?;
        let queue = &mut Queue::Device(client);
        match self.together.as_ref().filter(|together| !together.has_failed.load(Relaxed)) {
            Some(together) => together.enqueue(queue, buffers),
            None => self.apart.iter().zip(buffers).for_each(|(plan, buffers)| plan.enqueue(queue, buffers)),
        }
        Ok(())
    }

    /// Starts to compile its kernels in the background, where that can be done.
    pub(crate) fn start_compiling(&self, client: &Client, urgency: Urgency) {
        match self.together_on(client) {
            Some(_) => compile::start(client, self.kernels(client), urgency),
            None => self.apart.iter().for_each(|plan| plan.start_compiling(client, urgency)),
        }
    }

    /// The kernels that its products share, for a compiler to inspect. Any client will do, and nothing runs.
    #[doc(hidden)]
    pub fn kernels(&self, client: &Client) -> Vec<Box<dyn CubeKernel>> {
        let Some(Together { plans, merger, .. }) = self.together.as_deref() else { return Vec::new() };
        Queue::kernels(client, |queue| {
            merger.enqueue(queue, plans.len(), |queue, member| plans[member].1.enqueue_dry(queue))
        })
    }

    /// Only Kerf's own compiler makes one kernel of several.
    fn together_on(&self, client: &Client) -> Option<&Together> {
        let together = self.together.as_deref().filter(|together| !together.has_failed.load(Relaxed))?;
        if !compile::compiles_ahead(client) {
            together.has_failed.store(true, Relaxed);
            return None;
        }
        Some(together)
    }

    fn check(&self, client: &Client, buffers: &[Buffers]) -> Result<(), Error> {
        Error::check_count("sets of buffers", buffers.len(), self.apart.len())?;
        let mut all = Vec::new();
        for (product, (plan, buffers)) in self.apart.iter().zip(buffers).enumerate() {
            let spans = buffers.check(&plan.problem.gemm, client).map_err(|error| error.in_group(product))?;
            all.extend(spans.into_iter().map(|span| (product, span)));
        }
        for &(product, ref span) in &all {
            if let Some((other_product, other)) =
                all.iter().find(|(owner, other)| *owner != product && span.overwrites(other))
            {
                let (output, other_product, other) = (span.operand, *other_product, other.operand);
                return Err(Error::GroupOverlap { product, output, other_product, other });
            }
        }
        Ok(())
    }
}

impl Together {
    fn enqueue(&self, queue: &mut Queue, buffers: &[Buffers]) {
        self.merger.enqueue(queue, self.plans.len(), |queue, member| {
            let (product, plan) = &self.plans[member];
            plan.enqueue(queue, &buffers[*product]);
        });
    }
}
