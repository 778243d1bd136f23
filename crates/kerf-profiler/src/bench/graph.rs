//! Timing a graph of launches, by turns with the peer's.

use super::{cublas::Recording, timing::Timing};
use anyhow::{Context, Result};
use cubecl::{client::Graph, future::block_on, prelude::Client};
use std::{num::NonZeroUsize, time::Duration};

/// The rest before each burst, so that one side does not inherit the other's heat.
const PAUSE: Duration = Duration::from_millis(8);

/// A graph of that many calls of `launch`, which is given the number of each.
pub fn record(client: &Client, launches: usize, launch: impl Fn(usize) -> Result<()>) -> Result<Graph> {
    client.graph_prepare()?;
    (0..launches).try_for_each(&launch)?;
    client.start_capture()?;
    (0..launches).try_for_each(&launch)?;
    Ok(client.stop_capture()?)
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
    // SAFETY: the workload outlives its graphs, and only this thread's stream touches its buffers meanwhile.
    let replay = || unsafe { graph.replay() };
    replay()?;
    let window = client.profile_start()?;
    replay()?;
    let ticks = block_on(client.profile_end(window)?.resolve()).context("the device gave no time")?;
    Ok(ticks.duration().as_secs_f64() * 1e6)
}
