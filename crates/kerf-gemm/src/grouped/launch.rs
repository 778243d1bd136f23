//! Launching a group.

use super::plan::GroupedPlan;
use crate::{buffers::Buffers, error::Error, launch::checked};
use cubecl::prelude::*;
use kerf_core::{
    Device,
    compile::{Failure, statistics},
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
        self.check_launch(client, buffers)?;
        Ok(self.or_in_turn(|| checked(client, buffers, |queue| self.queue(queue, buffers)))?)
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the products.
    pub fn launch_again(&self, client: &Client, buffers: &[Buffers]) -> Result<(), Error> {
        self.check_launch(client, buffers).map(|()| self.queue(&mut Queue::new(client), buffers))
    }

    /// Calls `launch`. If the group's kernel does not compile, the products run in turn from now on.
    pub(crate) fn or_in_turn(&self, launch: impl Fn() -> Result<(), Failure>) -> Result<(), Failure> {
        match (self.together(), launch()) {
            (Some(together), Err(Failure::Compile(reason))) => {
                let first_line = reason.lines().next().unwrap_or_default();
                statistics::note(format!(
                    "a group's products run in turn, since its kernel does not compile: {first_line}"
                ));
                together.has_failed.store(true, Relaxed);
                launch()
            }
            (_, outcome) => outcome,
        }
    }

    pub(crate) fn queue(&self, queue: &mut Queue, buffers: &[Buffers]) {
        match self.together() {
            Some(together) => together.group.enqueue(queue, together.plans.len(), |queue, member| {
                let (product, plan) = &together.plans[member];
                plan.queue(queue, &buffers[*product]);
            }),
            None => self.apart.iter().zip(buffers).for_each(|(plan, buffers)| plan.queue(queue, buffers)),
        }
    }

    fn check_launch(&self, client: &Client, buffers: &[Buffers]) -> Result<(), Error> {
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
