//! Making cubins on a bounded pool of threads. Each kernel is made once in a process, whether or not that succeeds.

use super::{
    cache::Cache,
    compiler::{Binary, Compiler},
    nvrtc::STACK_BYTES,
};
use crate::compile::settings::Settings;
use cubecl::prelude::{CubeKernel, KernelId};
use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};
use std::{
    collections::{HashMap, VecDeque},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc, LazyLock, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

/// Each compile takes a few hundred megabytes.
const MAX_THREADS: usize = 16;
/// With fewer, a guess would hold up a kernel that is needed.
const MIN_THREADS_FOR_GUESSES: usize = 4;

pub struct Job {
    pub id: KernelId,
    sm: u32,
    kernel: Arc<dyn CubeKernel>,
    is_taken: AtomicBool,
    outcome: OnceLock<Result<Binary, String>>,
}

impl Job {
    pub fn wait(&self) -> Result<&Binary, String> {
        self.outcome.wait().as_ref().map_err(String::clone)
    }
}

#[derive(Default)]
struct Jobs {
    all: HashMap<(KernelId, u32), Arc<Job>>,
    /// Needed ones come before guesses. One that was guessed and is then needed stands in both.
    needed: VecDeque<Arc<Job>>,
    guessed: VecDeque<Arc<Job>>,
}

static JOBS: LazyLock<Mutex<Jobs>> = LazyLock::new(Mutex::default);

static THREADS: LazyLock<ThreadPool> = LazyLock::new(|| {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS);
    let pool = ThreadPoolBuilder::new().num_threads(threads).stack_size(STACK_BYTES);
    pool.thread_name(|index| format!("kerf-compile-{index}")).build().expect("a process can start threads")
});

/// Queues `kernel` for compute capability `sm`. A guess may be turned away.
pub fn submit(kernel: Arc<dyn CubeKernel>, sm: u32, is_needed: bool) -> Option<Arc<Job>> {
    if !is_needed && THREADS.current_num_threads() < MIN_THREADS_FOR_GUESSES {
        return None;
    }
    let id = kernel.id();
    let mut jobs = JOBS.lock();
    if jobs.all.is_empty() {
        THREADS.spawn(move || _ = Compiler::get(sm));
    }
    let new =
        || Arc::new(Job { id: id.clone(), sm, kernel, is_taken: false.into(), outcome: OnceLock::new() });
    let job = jobs.all.entry((id.clone(), sm)).or_insert_with(new).clone();
    if !job.is_taken.load(Relaxed) {
        if is_needed { &mut jobs.needed } else { &mut jobs.guessed }.push_back(job.clone());
        THREADS.spawn(do_next_job);
    }
    Some(job)
}

pub fn jobs() -> Vec<Arc<Job>> {
    JOBS.lock().all.values().cloned().collect()
}

/// Compiles the kernels of `jobs` again, past the cache. Returns what the slowest takes alone, and what all take together.
pub fn time_again(jobs: &[Arc<Job>]) -> (Duration, Duration) {
    let time = |jobs: &[Arc<Job>]| {
        let started = Instant::now();
        THREADS
            .install(|| jobs.par_iter().with_max_len(1).for_each(|job| _ = make(&*job.kernel, job.sm, None)));
        started.elapsed()
    };
    (jobs.chunks(1).map(time).max().unwrap_or_default(), time(jobs))
}

fn do_next_job() {
    let mut jobs = JOBS.lock();
    let job = jobs.needed.pop_front().or_else(|| jobs.guessed.pop_front()).expect("each call has its job");
    drop(jobs);
    if job.is_taken.swap(true, Relaxed) {
        return;
    }
    let cache = Cache::of(Settings::get());
    let outcome = catch_unwind(AssertUnwindSafe(|| make(&*job.kernel, job.sm, cache)));
    let outcome = outcome.unwrap_or_else(|_| Err("the compiler panicked".to_owned()));
    _ = job.outcome.set(outcome.map_err(|reason| format!("{}: {reason}", job.kernel.name())));
}

fn make(kernel: &dyn CubeKernel, sm: u32, cache: Option<Cache>) -> Result<Binary, String> {
    let compiler = Compiler::get(sm).as_ref().map_err(|missing| format!("{missing} is missing"))?;
    compiler.binary(kernel, sm, cache.as_ref())
}
