//! Choosing how to run a convolution, and launching it.

use super::{
    check::check,
    operands::{NARROW_PITCH, WIDE_PITCH},
    problem::Convolution,
};
use crate::{
    buffers::Buffers,
    error::Error,
    launch::checked,
    plan::{Forms, Plan, ranked},
    problem::Problem,
};
use cubecl::prelude::*;
use kerf_core::{Device, launch::Queue};
use std::fmt;

/// One way to run a [`Convolution`] on one [`Device`]: all of a launch but its buffers.
#[derive(Clone, Debug)]
pub struct ConvolutionPlan {
    pub(crate) convolution: Convolution,
    products: Vec<Plan>,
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
        let gathered = self.lower(device, NARROW_PITCH).into_iter().map(forms).collect();
        let plain = self.as_embedding().map(|problem| vec![vec![problem]]);

        let choose = |problems| {
            Ok(ranked(problems, device, Forms::All)?.find(|plan| plan.problem.k == 0 || wanted(plan)))
        };
        let complete =
            |products: Vec<_>| products.into_iter().map(choose).collect::<Result<Option<Vec<_>>, _>>();
        let ways = plain.into_iter().chain([gathered]).map(complete).collect::<Result<Vec<_>, Error>>()?;
        let time = |products: &Vec<Plan>| products.iter().map(Plan::estimated_microseconds).sum::<f64>();
        let best = ways.into_iter().flatten().min_by(|first, second| time(first).total_cmp(&time(second)));
        Ok(best.map(|products| ConvolutionPlan { convolution: self.clone(), products }))
    }
}

impl ConvolutionPlan {
    /// Queues it on `client`, and waits to hear that it was queued, though not for it to run.
    ///
    /// # Errors
    ///
    /// As for [`Plan::launch`].
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        self.products.iter().try_for_each(|product| product.check_launch(client, buffers))?;
        let enqueue =
            |queue: &mut Queue| self.products.iter().for_each(|product| product.queue(queue, buffers));
        Ok(checked(client, &[*buffers], enqueue)?)
    }

    /// Queues a plan that has run on `client`, with less work for the host. If it finds no memory, reading an
    /// output is the error.
    ///
    /// # Errors
    ///
    /// The buffers do not fit the convolution.
    pub fn launch_again(&self, client: &Client, buffers: &Buffers) -> Result<(), Error> {
        self.products.iter().try_for_each(|product| product.launch_again(client, buffers))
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
