//! Timing a graph of launches, by turns with the peer's.

use super::{cublas::Recording, timing::Timing, workload::Handles};
use anyhow::{Context, Result, anyhow};
use cubecl::{future::block_on, prelude::Client};
use kerf_core::launch::{self, Buffers, DeviceThread, Direct, Planned, Template};
use std::{
    num::NonZeroUsize,
    sync::{Arc, Mutex, OnceLock, mpsc},
    time::Duration,
};

/// The rest before each burst, so that one side does not inherit the other's heat.
const PAUSE: Duration = Duration::from_millis(8);

/// Queues all its launches each time that it is called.
pub type Graph = Box<dyn Fn() -> Result<()>>;

/// Calls `work` with the buffers of each launch.
fn with_buffers<T>(launches: &[Handles], work: impl FnOnce(Vec<Buffers>) -> T) -> T {
    let lists = Vec::from_iter(launches.iter().map(|own| [&own.inputs, &own.outputs].map(Vec::from_iter)));
    work(lists.iter().map(|[inputs, outputs]| Buffers { inputs, outputs, scalars: &[] }).collect())
}

/// A graph of the `launches` of `plan`. On CUDA they are launched as those of a Burn program are.
pub fn record(client: &Client, plan: impl Planned + 'static, launches: Vec<Handles>) -> Result<Graph> {
    /// A process times one device.
    static DIRECT: OnceLock<Option<Direct>> = OnceLock::new();
    with_buffers(&launches[..1], |first| launch::load(&plan, client, &first[0]))?;
    if let Some((direct, thread)) =
        DIRECT.get_or_init(|| Direct::of(client)).as_ref().zip(DeviceThread::of(client))
    {
        let template =
            on(&thread, move || direct.template(&plan))?.context("it cannot be launched directly")?;
        return record_directly(direct, thread, template, launches);
    }
    let run = || with_buffers(&launches, |all| all.iter().try_for_each(|buffers| plan.run(client, buffers)));
    client.graph_prepare()?;
    run()?;
    client.start_capture()?;
    run()?;
    let graph = client.stop_capture()?;
    Ok(Box::new(move || {
        let _kept = &launches;
        // SAFETY: this closure keeps the buffers, and only this thread's stream touches them meanwhile.
        Ok(unsafe { graph.replay() }?)
    }))
}

fn record_directly(
    direct: &'static Direct,
    thread: DeviceThread,
    template: Template,
    launches: Vec<Handles>,
) -> Result<Graph> {
    let shared = Arc::new((template, launches, Mutex::new(launch::Graph::default())));
    let replay = move || {
        let shared = shared.clone();
        let outcome = on(&thread, move || {
            let (template, launches, graph) = &*shared;
            with_buffers(launches, |all| {
                let batch = Vec::from_iter(all.into_iter().map(|buffers| (template, buffers)));
                direct.launch(&batch, &mut graph.lock().expect("no launch panics"))
            })
        });
        outcome?.context("a buffer has no memory")?.map_err(|error| anyhow!(error))
    };
    (0..launch::Graph::PATIENCE).try_for_each(|_| replay())?;
    Ok(Box::new(replay))
}

fn on<T: Send + 'static>(thread: &DeviceThread, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    thread.send(move || _ = sender.send(work()));
    thread.flush();
    Ok(receiver.recv()?)
}

/// The microseconds of one of the `launches` in `graph`, and of one in each of `peers` together, if there are any.
pub fn in_turns(
    client: &Client,
    graph: &Graph,
    peers: &[Recording],
    launches: usize,
    rounds: NonZeroUsize,
) -> Result<(Timing, Option<Timing>)> {
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..rounds.get() {
        std::thread::sleep(PAUSE);
        ours.push(replay(client, graph)? / launches as f64);
        if !peers.is_empty() {
            std::thread::sleep(PAUSE);
            theirs.push(peers.iter().map(Recording::replay).sum::<Result<f64>>()? / launches as f64);
        }
    }
    Ok((Timing::of(ours), (!peers.is_empty()).then(|| Timing::of(theirs))))
}

/// The device's microseconds for one replay.
pub fn replay(client: &Client, graph: &Graph) -> Result<f64> {
    graph()?;
    let window = client.profile_start()?;
    graph()?;
    let ticks = block_on(client.profile_end(window)?.resolve()).context("the device gave no time")?;
    Ok(ticks.duration().as_secs_f64() * 1e6)
}
