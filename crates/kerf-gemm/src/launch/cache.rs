//! Launching a [`Gemm`] on the plan that it had last time.

use crate::{buffers::Buffers, error::Error, gemm::Gemm, plan::Plan};
use cubecl::prelude::Client;
use cubecl_common::device::ServiceId;
use kerf_core::{Device, compile::statistics, launch::Queue};
use lru::LruCache;
use std::{cell::RefCell, collections::HashMap, num::NonZeroUsize, time::Instant};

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
    /// Queues the preferred plan on `client`, and returns it. Plans are cached.
    ///
    /// # Errors
    ///
    /// As for [`Self::plan`] and [`Plan::launch`]. Only a plan's first launch waits to hear from the device.
    /// If a later one finds no memory for its workspace, reading an output is the error.
    pub fn launch(&self, client: &Client, buffers: &Buffers) -> Result<Plan, Error> {
        if let Some(plan) = with_plans(client, |plans| plans.get(self).cloned()) {
            buffers.check(self, client)?;
            plan.enqueue(&mut Queue::Device(client), buffers);
            return Ok(plan);
        }
        // Checking nothing waits for the launches ahead, whose compiles are not Kerf's to count.
        _ = client.check([]);
        let started = Instant::now();
        let plan = self.plan(&Device::of(client))?;
        plan.launch(client, buffers)?;
        statistics::count_time(started.elapsed());
        with_plans(client, |plans| plans.put(self.clone(), plan.clone()));
        Ok(plan)
    }
}
