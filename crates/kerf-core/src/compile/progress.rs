//! Showing that a program waits for kernels: as a line that goes away on a terminal, and elsewhere in the log.

use super::{settings::Settings, statistics};
use cubecl_environment::time::Instant;
use indicatif::ProgressBar;
use std::{
    sync::mpsc::{self, Receiver, RecvTimeoutError::Timeout, Sender},
    thread::{self, JoinHandle},
    time::Duration,
};

/// A first step waits many times over, so earlier waits count towards this. A short one is still never shown.
const PATIENCE: Duration = Duration::from_secs(2);
const SHORT: Duration = Duration::from_millis(500);
const TICK: Duration = Duration::from_millis(100);

/// A wait, which ends when this is dropped.
pub(super) struct Wait {
    started: Instant,
    display: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Wait {
    pub fn begin() -> Self {
        let delay = PATIENCE.saturating_sub(statistics::time()).max(SHORT);
        Self {
            started: Instant::now(),
            display: Settings::get().progress.then(|| display_after(delay)).flatten(),
        }
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        statistics::count_time(self.started.elapsed());
        if let Some((running, thread)) = self.display.take() {
            drop(running);
            // The line must be gone before the program prints its own.
            _ = thread.join();
        }
    }
}

/// The display ends when the sender is dropped. A platform without threads gets none.
fn display_after(delay: Duration) -> Option<(Sender<()>, JoinHandle<()>)> {
    let (running, ended) = mpsc::channel();
    let thread = thread::Builder::new().name("kerf-progress".to_owned());
    Some((running, thread.spawn(move || display(delay, &ended)).ok()?))
}

fn display(delay: Duration, ended: &Receiver<()>) {
    if ended.recv_timeout(delay) != Err(Timeout) {
        return;
    }
    let message = || format!("Kerf is compiling kernels: {} so far", statistics::kernels());
    let spinner = ProgressBar::new_spinner();
    if spinner.is_hidden() {
        return log::info!("{}", message());
    }
    while ended.recv_timeout(TICK) == Err(Timeout) {
        spinner.set_message(message());
        spinner.tick();
    }
    spinner.finish_and_clear();
}
