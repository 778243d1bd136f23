//! Having CubeCL time each launch, Burn's too, with events on the device. Nothing waits between two kernels.

use cubecl::{
    future::block_on,
    logging::{LaunchObserver, TimingMethod, TimingRequest},
    profile::ProfileDuration,
};
use kerf_fusion::{PROFILES, RunningStep};
use parking_lot::Mutex;
use std::{
    cell::Cell,
    ops::Range,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
        mpsc::{Receiver, Sender, channel},
    },
    time::{Duration, Instant},
};

/// These load a kernel and read its arguments, and run nothing.
const PREPARATIONS: [&str; 2] = ["kerf_load", "kerf_prepare"];

/// Times count from here, which is before the first launch that is timed.
static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

thread_local! {
    static ISSUED: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// A launch, with its time on the device as `T`.
pub struct Launch<T = Range<Duration>> {
    pub kernel: &'static str,
    pub step: Option<Arc<RunningStep>>,
    /// What it took the host to launch and to time it.
    pub host: Duration,
    pub time: T,
}

impl Launch<ProfileDuration> {
    /// `None` if the device gave no time. This calls the device, which a thread that is ending cannot.
    pub fn wait(self) -> Option<Launch> {
        let Self { kernel, step, host, time } = self;
        let ticks = block_on(time.resolve())?;
        let start = ticks.start_duration_since(*ORIGIN);
        let added = step.as_ref().map_or(Duration::ZERO, |step| overhead(&step.device));
        let length = ticks.duration() - added.min(ticks.duration() * 3 / 4);
        Some(Launch { kernel, step, host, time: start..start + length })
    }
}

/// The time between a pair of CUDA's events with no kernel between them, which each launch's time includes.
fn overhead(device: &cubecl::Device) -> Duration {
    static KNOWN: Mutex<Vec<(cubecl::Device, Duration)>> = Mutex::new(Vec::new());
    let mut known = KNOWN.lock();
    known.iter().find(|(other, _)| other == device).map(|&(_, time)| time).unwrap_or_else(|| {
        let client = device.client();
        let empty = |_| Some(block_on(client.profile(|| (), "nothing").ok()?.1.resolve())?.duration());
        let time = (0..8).take_while(|_| client.name() == "cuda").filter_map(empty).min().unwrap_or_default();
        known.push((device.clone(), time));
        time
    })
}

pub struct Recorder {
    launches: Sender<Launch<ProfileDuration>>,
    pub sent: AtomicUsize,
    is_on: AtomicBool,
}

impl Recorder {
    pub fn start() -> (Arc<Self>, Receiver<Launch<ProfileDuration>>) {
        LazyLock::force(&ORIGIN);
        PROFILES.fetch_add(1, Relaxed);
        let (launches, receiver) = channel();
        (Arc::new(Self { launches, sent: 0.into(), is_on: true.into() }), receiver)
    }

    pub fn stop(&self) {
        PROFILES.fetch_sub(self.is_on.swap(false, Relaxed).into(), Relaxed);
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.stop();
    }
}

impl LaunchObserver for Recorder {
    fn launched(&self, _: &'static str) {
        ISSUED.set(self.is_on.load(Relaxed).then(Instant::now));
    }

    fn timing(&self) -> TimingRequest {
        if ISSUED.get().is_some() { TimingRequest::Deferred } else { TimingRequest::None }
    }

    fn profiled(&self, kernel: &'static str, time: ProfileDuration) {
        if !PREPARATIONS.contains(&kernel) {
            let host = ISSUED.get().map_or(Duration::ZERO, |issued| issued.elapsed());
            self.sent.fetch_add(1, Relaxed);
            _ = self.launches.send(Launch { kernel, step: RunningStep::current(), host, time });
        }
    }

    /// This comes instead while CubeCL's own profiling log is on.
    fn timed(&self, kernel: &'static str, duration: Duration, _: TimingMethod) {
        let end = Instant::now();
        self.profiled(kernel, ProfileDuration::new_system_time(end - duration, end));
    }
}
