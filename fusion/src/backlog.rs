//! Starting the device's thread on the launches that wait for it, without ever waiting for that thread.
//!
//! It takes its tasks a batch at a time. While it runs one and another is closed, whoever sends a task blocks. So a batch
//! is closed only when the last one is nearly done, and recording goes on meanwhile.

use kerf_core::launch::DeviceThread;
use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

/// Fewer launches than this are not worth waking the thread for.
pub const BATCH: usize = 16;
/// A wait for this many is short, and no later call may come to close a batch.
const BRIEF: usize = 2 * BATCH;

#[derive(Default)]
struct Backlog {
    /// Set while launches wait.
    thread: Option<DeviceThread>,
    /// The launches that were sent, that were in a closed batch, and that are done.
    sent: usize,
    started: usize,
    done: Arc<AtomicUsize>,
}

impl Backlog {
    fn running(&self) -> usize {
        self.started.saturating_sub(self.done.load(Relaxed))
    }
}

thread_local! {
    /// Each device records on a thread of its own.
    static BACKLOG: RefCell<Backlog> = RefCell::default();
}

/// Queues `work`, which makes this many launches and does not panic.
pub fn send(thread: &DeviceThread, launches: usize, work: impl FnOnce() + Send + 'static) {
    let (sent, done) = BACKLOG.with_borrow_mut(|backlog| {
        backlog.thread.get_or_insert_with(|| thread.clone());
        backlog.sent += launches;
        (backlog.sent, backlog.done.clone())
    });
    thread.send(move || {
        work();
        done.store(sent, Relaxed);
    });
    start_if_idle();
}

pub fn is_idle() -> bool {
    BACKLOG.with_borrow(|backlog| backlog.running() == 0)
}

/// This is cheap enough to call for each operation.
pub fn start_if_idle() {
    BACKLOG.with_borrow_mut(|backlog| {
        if backlog.sent >= backlog.started + BATCH && backlog.running() <= BRIEF {
            backlog.started = backlog.sent;
            backlog.thread.take().inspect(|thread| thread.flush());
        }
    });
}
