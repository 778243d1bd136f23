//! What compiling has cost this process. This is for Kerf's own crates, and may change.

use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const MAX_NOTES: usize = 16;

pub(crate) static COMPILED: AtomicU64 = AtomicU64::new(0);
pub(super) static LOADED: AtomicU64 = AtomicU64::new(0);
static MICROSECONDS: AtomicU64 = AtomicU64::new(0);
static NOTES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// The kernels that were compiled, and not found in a cache.
pub fn kernels() -> u64 {
    COMPILED.load(Relaxed)
}

/// The kernels that came from the disk cache.
pub fn loaded() -> u64 {
    LOADED.load(Relaxed)
}

/// How long launches waited for their kernels.
pub fn time() -> Duration {
    Duration::from_micros(MICROSECONDS.load(Relaxed))
}

/// What made compiling slower than it could be, or made Kerf run another kernel than it wanted.
pub fn notes() -> Vec<String> {
    NOTES.lock().clone()
}

/// Adds to [`notes`], and logs it. A repeat is ignored.
pub fn note(text: String) {
    let mut notes = NOTES.lock();
    if notes.len() < MAX_NOTES && !notes.contains(&text) {
        notes.push(text.clone());
        drop(notes);
        log::warn!("{text}");
    }
}

pub(super) fn count_time(time: Duration) {
    MICROSECONDS.fetch_add(time.as_micros() as u64, Relaxed);
}
