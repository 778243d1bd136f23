//! What compiling has cost this process. This is for Kerf's own crates, and may change.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

static KERNELS: AtomicU64 = AtomicU64::new(0);
static MICROSECONDS: AtomicU64 = AtomicU64::new(0);

/// The kernels that were compiled, and not found in a cache.
pub fn kernels() -> u64 {
    KERNELS.load(Relaxed)
}

/// The time that new problems took: planning, and compiling or loading.
pub fn time() -> Duration {
    Duration::from_micros(MICROSECONDS.load(Relaxed))
}

pub(crate) fn count_kernel() {
    KERNELS.fetch_add(1, Relaxed);
}

pub fn count_time(time: Duration) {
    MICROSECONDS.fetch_add(time.as_micros() as u64, Relaxed);
}
