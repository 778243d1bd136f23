//! What can be measured at each launch.

use cubecl::{
    MemoryScope,
    logging::{LaunchObserver, TimingMethod, TimingRequest},
    prelude::Client,
};
use std::{
    collections::HashMap,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

/// The most device memory that was in use at any launch.
pub struct PeakMemory {
    pub client: Client,
    pub bytes: AtomicU64,
}

impl LaunchObserver for PeakMemory {
    fn launched(&self, _: &'static str) {
        self.bytes.fetch_max(self.client.memory_report(MemoryScope::Device).usage().bytes_in_use, Relaxed);
    }
}

/// The number of launches.
#[derive(Default)]
pub struct Launches(pub AtomicU64);

impl LaunchObserver for Launches {
    fn launched(&self, _: &'static str) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// Launches and their time, by kernel.
#[derive(Default)]
pub struct KernelTimes(Mutex<HashMap<&'static str, (usize, Duration)>>);

impl LaunchObserver for KernelTimes {
    fn launched(&self, _: &'static str) {}

    fn timing(&self) -> TimingRequest {
        TimingRequest::Resolved
    }

    fn timed(&self, kernel: &'static str, duration: Duration, _: TimingMethod) {
        let mut kernels = self.0.lock().expect("no holder of the lock panics");
        let (launches, total) = kernels.entry(kernel).or_default();
        *launches += 1;
        *total += duration;
    }
}

impl KernelTimes {
    pub fn on_kerf(&self) -> Duration {
        let kernels = self.0.lock().expect("no holder of the lock panics");
        kernels.iter().filter(|(name, _)| name.starts_with("kerf_")).map(|(_, &(_, total))| total).sum()
    }

    pub fn print(&self) {
        let mut kernels: Vec<_> = self.0.lock().expect("no holder of the lock panics").drain().collect();
        kernels.sort_by_key(|(_, (_, total))| std::cmp::Reverse(*total));
        for (kernel, (launches, total)) in kernels {
            let name = kernel.split('<').next().and_then(|path| path.rsplit("::").next()).unwrap_or(kernel);
            println!("{:>10.0} us {launches:>6} launches  {name}", total.as_secs_f64() * 1e6);
        }
    }
}
