//! What can be measured at each launch.

use burn::prelude::Device;
use cubecl::{
    MemoryScope,
    logging::{LaunchObservation, LaunchObserver, TimingMethod, TimingRequest},
    prelude::Client,
};
use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

/// The most device memory that was in use at any launch, and that was reserved.
pub struct PeakMemory {
    client: Client,
    in_use: AtomicU64,
    reserved: AtomicU64,
}

impl PeakMemory {
    /// The result of `work`, and both peaks in MiB.
    pub fn during<T>(client: &Client, device: &Device, work: impl FnOnce() -> T) -> (T, [u64; 2]) {
        let peak = Arc::new(Self { client: client.clone(), in_use: 0.into(), reserved: 0.into() });
        let _observation = LaunchObservation::new(peak.clone());
        let result = work();
        device.sync().expect("the device has failed");
        (result, [&peak.in_use, &peak.reserved].map(|bytes| bytes.load(Relaxed) >> 20))
    }
}

impl LaunchObserver for PeakMemory {
    fn launched(&self, _: &'static str) {
        let usage = self.client.memory_report(MemoryScope::Device).usage();
        self.in_use.fetch_max(usage.bytes_in_use, Relaxed);
        self.reserved.fetch_max(usage.bytes_reserved, Relaxed);
    }
}

/// The number of launches.
#[derive(Default)]
pub struct Launches(pub AtomicU64);

impl LaunchObserver for Launches {
    fn launched(&self, kernel: &'static str) {
        // These two run nothing.
        self.0.fetch_add(u64::from(!["kerf_load", "kerf_prepare"].contains(&kernel)), Relaxed);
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
