//! Launching a [`Gemm`] on the plan that it had last time.

use super::run::checked;
use crate::{
    buffers::Buffers,
    error::Error,
    gemm::Gemm,
    plan::{MainLoop, Plan},
};
use cubecl::prelude::Client;
use cubecl_common::device::ServiceId;
use kerf_core::{
    Device,
    compile::{Failure, statistics},
};
use lru::LruCache;
use std::{cell::RefCell, collections::HashMap, num::NonZeroUsize};

/// The plans that a thread remembers for each device.
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

fn with_plans<T>(client: &Client, use_them: impl FnOnce(&mut LruCache<Gemm, Plan>) -> T) -> T {
    thread_local! {
        static PLANS: RefCell<HashMap<ServiceId, LruCache<Gemm, Plan>>> = RefCell::default();
    }
    PLANS.with_borrow_mut(|plans| {
        use_them(plans.entry(client.service_id()).or_insert_with(|| LruCache::new(CAPACITY)))
    })
}

impl Gemm {
    /// Queues the preferred plan on `client`, and returns it. Plans are cached. If its kernel does not
    /// compile, the best plan on another main loop takes its place.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`] and [`Plan::launch`]. Only a plan's first launch waits to hear from the device.
    /// If a later one finds no memory for its workspace, reading an output is the error.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<Plan, Error> {
        if let Some(plan) = with_plans(client, |plans| plans.get(self).cloned()) {
            return plan.launch_again(client, buffers).map(|()| plan);
        }
        let device = Device::of(client);
        let plans = self.ranked(&device)?;
        buffers.check(self, client)?;
        let plan = first_that_compiles(plans, |plan| {
            checked(client, &[*buffers], |queue| plan.queue(queue, buffers))
        })?;
        with_plans(client, |plans| plans.put(self.clone(), plan.clone()));
        Ok(plan)
    }
}

/// Launches the first of `plans`. If that does not compile, the first on another main loop is next.
pub(crate) fn first_that_compiles(
    plans: impl Iterator<Item = Plan>,
    launch: impl Fn(&Plan) -> Result<(), Failure>,
) -> Result<Plan, Failure> {
    let mut failed: Vec<(MainLoop, String)> = Vec::new();
    for plan in plans {
        if failed.iter().any(|(main_loop, _)| *main_loop == plan.main_loop()) {
            continue;
        }
        match launch(&plan) {
            Err(Failure::Compile(reason)) => {
                let (main_loop, cause) = (plan.main_loop(), reason.lines().next().unwrap_or_default());
                statistics::note(format!("a kernel of the {main_loop} loop does not compile: {cause}"));
                failed.push((plan.main_loop(), reason));
            }
            outcome => return outcome.map(|()| plan),
        }
    }
    Err(Failure::Compile(failed.swap_remove(0).1))
}

#[cfg(test)]
mod tests {
    use super::*;
    use kerf_core::{DType, TensorLayout};

    fn launched(broken: &[MainLoop]) -> (Result<MainLoop, String>, usize) {
        let (matrix, device) = (TensorLayout::new(DType::BF16, &[4096, 4096]), Device::nvidia(90, 132));
        let gemm = Gemm::new(matrix.clone(), matrix.clone(), [matrix]);
        let tries = std::cell::Cell::new(0);
        let launch = |plan: &Plan| {
            tries.set(tries.get() + 1);
            if broken.contains(&plan.main_loop()) {
                Err(Failure::Compile(plan.main_loop().to_string()))
            } else {
                Ok(())
            }
        };
        let outcome = first_that_compiles(gemm.ranked(&device).unwrap(), launch);
        (
            outcome.map(|plan| plan.main_loop()).map_err(|failure| Error::from(failure).to_string()),
            tries.get(),
        )
    }

    #[test]
    fn each_main_loop_gets_one_try() {
        use MainLoop::*;
        assert_eq!(launched(&[]), (Ok(Hopper), 1));
        assert_eq!(launched(&[Hopper]), (Ok(TensorOp), 2));
        assert_eq!(launched(&[Hopper, TensorOp]), (Ok(Simt), 3));
        let error = "the device failed to run the kernel: hopper".to_owned();
        assert_eq!(launched(&[Hopper, TensorOp, Simt]), (Err(error), 3));
    }
}
