//! Starting the device's thread on the launches that wait for it, without ever waiting for that thread.
//!
//! That thread takes its tasks a batch at a time. While it runs one and another is closed, whoever sends a task blocks. So a batch
//! is closed only when the last one is nearly done, and recording goes on meanwhile.

use kerf_core::launch::DeviceThread;
use parking_lot::Mutex;
use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

/// Fewer launches than this are not worth waking the thread for.
pub const BATCH: usize = 16;
/// A wait for this many is short, and no later call may come to close a batch.
const BRIEF: usize = 2 * BATCH;

pub struct Backlog {
    pub thread: DeviceThread,
    counts: Mutex<Counts>,
    /// The launches that are done.
    done: Arc<AtomicUsize>,
}

#[derive(Default)]
struct Counts {
    /// The launches that were sent, and those of them that are in a closed batch.
    sent: usize,
    started: usize,
}

impl Backlog {
    pub fn new(thread: DeviceThread) -> Self {
        Self { thread, counts: Mutex::default(), done: Arc::default() }
    }

    /// Queues `work`, which makes this many launches and does not panic.
    pub fn send(&self, launches: usize, work: impl FnOnce() + Send + 'static) {
        let (mut counts, done) = (self.counts.lock(), self.done.clone());
        counts.sent += launches;
        let sent = counts.sent;
        drop(counts);
        self.thread.send(move || {
            work();
            done.store(sent, Relaxed);
        });
        self.start_if_idle();
    }

    /// This is cheap enough to call for each operation.
    pub fn start_if_idle(&self) {
        let mut counts = self.counts.lock();
        if counts.sent >= counts.started + BATCH && counts.started <= self.done.load(Relaxed) + BRIEF {
            counts.started = counts.sent;
            self.thread.flush();
        }
    }
}
