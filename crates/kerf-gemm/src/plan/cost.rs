//! What a plan is expected to take.
//!
//! The main kernel takes the longer of its busiest worker's path and its traffic to device memory.
//! Packing and the sum of split tiles add to that.

use super::rates::Rates;
use crate::{
    Device,
    problem::{Matrices, Problem, Slabs},
    schedule::Distribution,
};
use kerf_layout::MatrixCoord;

/// What a main loop says about one of its tilings. Clocks and bytes are for one block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Profile {
    /// A worker's tile, and the depth of a step.
    pub tile: MatrixCoord,
    pub depth: usize,
    /// The blocks in a worker, and the blocks that fit on a multiprocessor.
    pub blocks: usize,
    pub resident: usize,
    /// A step's claim on the multiprocessor, the least that it takes with no competition, and its loads.
    pub step_clocks: f64,
    pub step_latency: f64,
    pub step_bytes: f64,
    /// The start and the epilogue of a tile, and how much of that the next tile can hide.
    pub item_clocks: f64,
    pub hidden_clocks: f64,
    pub start_microseconds: f64,
    /// Whether it is launched with no more workers than are resident.
    pub persistent: bool,
}

impl Profile {
    /// The workers that the device runs at once.
    pub fn workers(&self, device: &Device) -> usize {
        (device.multiprocessors * self.resident / self.blocks).max(1)
    }
}

/// Microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Estimate {
    pub path: f64,
    pub memory: f64,
    pub packing: f64,
    pub reduction: f64,
    pub total: f64,
}

/// The bytes that one multiprocessor can draw from the L2 in a clock.
const PORT_BYTES: f64 = 60.0;
const HELPER_START_MICROSECONDS: f64 = 2.5;

pub(super) fn estimate(
    problem: &Problem,
    device: &Device,
    profile: &Profile,
    distribution: &Distribution,
) -> Estimate {
    let rates = Rates::of(device);
    let per_microsecond = |rate: f64| rate * device.multiprocessors as f64 * rates.clocks_per_microsecond;
    let slabs = Slabs(&problem.batch).count() as f64;

    let path = slabs * busiest_worker(device, &rates, profile, distribution) / rates.clocks_per_microsecond;
    let memory = memory_bytes(problem, device, &rates, profile, distribution) / per_microsecond(rates.memory);

    let packs = problem.factors.iter().flat_map(|factor| &factor.packs);
    let packing = packs.fold(0.0, |sum, pack| {
        let read = (pack.extent.count() * pack.from.dtype.size()) as f64
            * pack.batch.iter().product::<usize>() as f64;
        let tiles = super::cover(pack.extent, MatrixCoord::new(64, 64)).count() as f64
            * pack.batch.iter().product::<usize>() as f64;
        sum + HELPER_START_MICROSECONDS
            + ((read + pack.bytes as f64) * 1.15).max(tiles * 8192.0) / per_microsecond(rates.memory)
    });

    let used = distribution.tile.clamp(MatrixCoord::new(0, 0), problem.extent()).count();
    let parts = distribution.sharers
        + if distribution.sharers.is_multiple_of(distribution.split_tiles) {
            0
        } else {
            distribution.split_tiles
        };
    let part_bytes = (parts * used * problem.dtype().accumulator().size()) as f64;
    let reduction = if parts == 0 {
        0.0
    } else {
        slabs * (HELPER_START_MICROSECONDS + 2.0 * part_bytes / per_microsecond(rates.l2 / 2.0))
    };

    let total = slabs * profile.start_microseconds + softly_longer(path, memory) + packing + reduction;
    Estimate { path, memory, packing, reduction, total }
}

/// The longer of two times that overlap, and somewhat more when they are close.
fn softly_longer(first: f64, second: f64) -> f64 {
    (first.powi(8) + second.powi(8)).sqrt().sqrt().sqrt()
}

fn busiest_worker(device: &Device, rates: &Rates, profile: &Profile, distribution: &Distribution) -> f64 {
    // The clocks for `workers` workers to do `items` pieces of work of `steps` steps in all, each.
    let wave = |workers: usize, items: f64, steps: f64| {
        let blocks = workers * profile.blocks;
        let together = blocks.div_ceil(device.multiprocessors) as f64;
        let share = (rates.l2 * device.multiprocessors as f64 / blocks.min(device.multiprocessors) as f64)
            .min(PORT_BYTES);
        let busy = together * softly_longer(profile.step_clocks, profile.step_bytes / share);
        steps * busy.max(profile.step_latency)
            + items * (profile.item_clocks - profile.hidden_clocks).max(0.0)
    };
    let (workers, steps) = (profile.workers(device), distribution.steps as f64);
    let (waves, rest) = (distribution.whole_tiles() / workers, distribution.whole_tiles() % workers);
    let mut clocks =
        waves as f64 * wave(workers, 1.0, steps) + profile.hidden_clocks.min(profile.item_clocks);
    if rest > 0 {
        clocks += wave(rest, 1.0, steps);
    }
    if distribution.sharers > 0 {
        let items = if distribution.sharers.is_multiple_of(distribution.split_tiles) { 1.0 } else { 2.0 };
        clocks += wave(
            distribution.sharers,
            items,
            (distribution.split_tiles * distribution.steps).div_ceil(distribution.sharers) as f64,
        );
    }
    clocks
}

fn memory_bytes(
    problem: &Problem,
    device: &Device,
    rates: &Rates,
    profile: &Profile,
    distribution: &Distribution,
) -> f64 {
    let bytes = |matrices: &Matrices, extent: MatrixCoord| {
        let along = |axis: usize| if matrices.strides[axis] == 0 { 1.0 } else { extent[axis] as f64 };
        matrices.count(&problem.batch) as f64 * along(0) * along(1) * matrices.dtype.size() as f64
    };
    let [a, b] = [0, 1].map(|which| {
        bytes(&problem.factors[which].matrices, MatrixCoord::new(problem.extent()[which], problem.stored_k()))
    });
    let epilogue: f64 =
        problem.inputs.iter().chain(&problem.outputs).map(|matrices| bytes(matrices, problem.extent())).sum();

    // A wave reads the rows of A and the columns of B that it touches once, if its workers keep in step.
    let grid = distribution.grid;
    let cached = |bytes: f64| bytes / distribution.batch.count().max(1) as f64 <= rates.l2_bytes / 3.0;
    let bands = grid.row().div_ceil(distribution.band) as f64;
    let waves_per_band = (distribution.band * grid.column()) as f64 / profile.workers(device) as f64;
    let a_reads = if cached(a / bands) { 1.0 } else { waves_per_band.max(1.0) };
    let b_reads = if cached(b) { 1.0 } else { (bands * waves_per_band.min(1.0)).max(1.0) };
    let mut factors = a * a_reads + b * b_reads;
    // Stream-K's workers are each at another depth, so none finds what its neighbour read.
    if !distribution.sharers.is_multiple_of(distribution.split_tiles) && !cached(a + b) {
        let all = a * grid.column() as f64 + b * grid.row() as f64;
        factors +=
            0.5 * (all - factors).max(0.0) * distribution.split_tiles as f64 / distribution.tiles() as f64;
    }
    factors + epilogue
}
