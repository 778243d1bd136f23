//! Choosing how to run a convolution, and launching it.

use super::{check::check, operands::WIDE_PITCH, problem::Convolution};
use crate::{
    buffers::Buffers,
    error::Error,
    grouped::shares::{PAIR, divide, microseconds_together},
    launch::checked,
    plan::{Forms, Plan, halo, ranked},
    problem::Problem,
};
use cubecl::prelude::*;
use kerf_core::{
    Device,
    global::WIDEST_ACCESS,
    launch::{Group, Queue},
};
use std::{fmt, sync::Arc};

/// More phases would outgrow the arguments of one launch.
const MAX_PHASES: usize = 16;

/// One way to run a [`Convolution`] on one [`Device`]: all of a launch but its buffers.
#[derive(Clone, Debug)]
pub struct ConvolutionPlan {
    pub(crate) convolution: Convolution,
    device: Device,
    /// Those that share a launch are each planned for a part of the device.
    products: Vec<Plan>,
    /// With this, the products that have one kernel take one launch.
    group: Option<Arc<Group>>,
}

impl Convolution {
    /// The plan that the cost model prefers on `device`.
    ///
    /// # Errors
    ///
    /// The tensors do not fit each other, the strides and the padding; one exceeds [`limits`](crate::limits) or has a
    /// type that the device lacks; or the device is too small for any kernel.
    pub fn plan(&self, device: &Device) -> Result<ConvolutionPlan, Error> {
        Ok(self.plan_among(device, |_| true)?.expect("each product has a plan"))
    }

    /// Refuses what [`Self::plan`] would refuse for its tensors, at a small part of the cost.
    #[doc(hidden)]
    pub fn check(&self, device: &Device) -> Result<(), Error> {
        check(self, device)
    }

    /// The plan that the cost model prefers among those that are `wanted`. A product with nothing to multiply takes any.
    #[doc(hidden)]
    pub fn plan_among(
        &self,
        device: &Device,
        wanted: impl Fn(&Plan) -> bool,
    ) -> Result<Option<ConvolutionPlan>, Error> {
        check(self, device)?;
        // Only NVIDIA's tensor cores have a use for whole stages.
        let mut wide =
            if device.sm.is_some() { self.lower(device, WIDE_PITCH) } else { Vec::new() }.into_iter();
        let pitch = |problem: &Problem| problem.patches.as_ref().map(|patches| patches.pitch);
        let forms = |narrow: Problem| {
            let wide = wide.next().filter(|wide| pitch(wide) != pitch(&narrow));
            [narrow].into_iter().chain(wide).collect()
        };
        let access = WIDEST_ACCESS / self.parts.a.dtype().size();
        let staged = self.with_halo().filter(|problem| halo::tiling(problem, device).is_some());
        let mut staged = staged.map(|problem| vec![vec![problem]]);
        let mut gathered: Vec<Vec<_>> = match staged.take_if(|_| self.is_depthwise()) {
            Some(staged) => staged,
            None => self.lower(device, access).into_iter().map(forms).collect(),
        };
        if let Some(exchanged) = self.exchanged(device) {
            gathered[0].push(exchanged);
        }
        let plain = self.as_embedding().map(|problem| vec![vec![problem]]);

        let choose = |problems| {
            Ok(ranked(problems, device, Forms::All)?.find(|plan| plan.problem.k == 0 || wanted(plan)))
        };
        let complete =
            |products: Vec<_>| products.into_iter().map(choose).collect::<Result<Option<Vec<_>>, _>>();
        let ways = plain
            .into_iter()
            .chain(staged)
            .chain([gathered.clone()])
            .map(complete)
            .collect::<Result<Vec<_>, Error>>()?;
        let time = |products: &Vec<Plan>| products.iter().map(Plan::estimated_microseconds).sum::<f64>();
        let best = ways.into_iter().flatten().min_by(|first, second| time(first).total_cmp(&time(second)));
        let Some(mut products) = best else { return Ok(None) };
        // Before CUDA 12.1, a launch has no room for the arguments of several products.
        let can_group = device.sm.is_some() && device.has_async_stores && !self.is_depthwise();
        let is_shared = can_group
            && (2..=MAX_PHASES).contains(&products.len())
            && share(&mut products, &gathered, device, &wanted);
        let group = is_shared.then(Arc::default);
        Ok(Some(ConvolutionPlan { convolution: self.clone(), device: *device, products, group }))
    }
}

/// Gives each phase that has terms a share of the multiprocessors, unless that is expected to be slower.
/// Returns whether the phases can then run at the same time.
fn share(
    products: &mut [Plan],
    phases: &[Vec<Problem>],
    device: &Device,
    wanted: impl Fn(&Plan) -> bool,
) -> bool {
    let members = Vec::from_iter((0..products.len()).filter(|&phase| products[phase].problem.k > 0));
    let plans = |&phase: &usize, share: &Device| ranked(phases[phase].clone(), share, Forms::All).ok();
    let apart: f64 = members.iter().map(|&phase| products[phase].estimated_microseconds()).sum();
    let shared = (2..=device.multiprocessors / PAIR)
        .contains(&members.len())
        .then(|| divide(&members, device, plans, wanted));
    let shared = shared.flatten().filter(|shared| microseconds_together(shared.iter()) < apart);
    let is_shared = shared.is_some() || members.len() < 2;
    members.into_iter().zip(shared.into_iter().flatten()).for_each(|(phase, plan)| products[phase] = plan);
    is_shared
}

impl ConvolutionPlan {
    /// Queues it on `client`, and waits to hear that it was queued, though not for it to run.
    ///
    /// # Errors
    ///
    /// As for [`Plan::launch`].
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        if self.device != Device::of(client) {
            return Err(Error::ForeignPlan);
        }
        buffers.check(&self.convolution.parts, client)?;
        Ok(checked(client, &[*buffers], |queue| self.queue(queue, buffers))?)
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the convolution.
    pub fn launch_again(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        buffers.check(&self.convolution.parts, client).map(|_| self.queue(&mut Queue::new(client), buffers))
    }

    pub(crate) fn queue(&self, queue: &mut Queue, buffers: &Buffers) {
        let enqueue = |queue: &mut Queue, phase: usize| self.products[phase].queue(queue, buffers);
        match &self.group {
            Some(group) => group.enqueue(queue, self.products.len(), enqueue),
            None => (0..self.products.len()).for_each(|phase| enqueue(queue, phase)),
        }
    }

    /// The plans of its products. The gradient of an input has several under a stride.
    #[doc(hidden)]
    pub fn products(&self) -> &[Plan] {
        &self.products
    }
}

impl fmt::Display for ConvolutionPlan {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.products.iter().map(Plan::to_string).collect::<Vec<_>>().join("; "))
    }
}
