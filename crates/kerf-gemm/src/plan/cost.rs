//! What a plan is expected to take.
//!
//! The main kernel takes the longer of its busiest worker's path and its traffic to device memory.
//! Packing and the sum of split tiles add to that.

use super::rates::Machine;
use crate::{
    problem::{Pack, Problem},
    schedule::Distribution,
};
use kerf_core::{
    Device, Side,
    global::{MatrixBatch, Slabs},
};
use kerf_layout::MatrixCoord;

/// What a main loop says about one of its tilings. Clocks and bytes are for one block.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Profile {
    /// A worker's tile, and the depth of a step.
    pub tile: MatrixCoord,
    pub depth: usize,
    /// The steps of a whole tile, if they are not as deep as each other.
    pub steps: Option<usize>,
    /// The blocks in a worker, and the blocks that fit on a multiprocessor.
    pub blocks: usize,
    pub resident: usize,
    /// How many consecutive workers read the L2 through one GPC.
    pub neighbours: usize,
    /// A step's claim on the multiprocessor, the least that it takes with no competition, and its loads of A and B.
    pub step_clocks: f64,
    pub step_latency: f64,
    pub step_bytes: [f64; 2],
    /// The weight of its traffic to device memory.
    pub traffic: f64,
    /// The clocks of a step in which the tensor cores draw full power.
    pub step_work: f64,
    /// The start and the epilogue of a tile, and how much of that the next tile can hide.
    pub item_clocks: f64,
    pub hidden_clocks: f64,
    pub start_microseconds: f64,
    /// The kernels that it needs and a model is unlikely to have compiled already, with whole tiles and split ones.
    pub rare_kernels: [f64; 2],
    pub assignment: Assignment,
}

impl Profile {
    /// One block for each tile, with nothing shared or hidden.
    pub fn usual() -> Self {
        Self { blocks: 1, neighbours: 1, ..Self::default() }
    }
}

/// How many workers a launch has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Assignment {
    /// One for each tile.
    #[default]
    Tiles,
    /// No more than are resident.
    Persistent,
    /// No more blocks than are resident, and each takes one whole tile.
    OneItem,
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
    /// What it must save over another plan to be chosen, since a compile takes seconds.
    pub handicap: f64,
}

impl Estimate {
    /// What plans are ordered by.
    pub fn rank(&self) -> f64 {
        self.total + self.handicap
    }
}

/// What a plan must save to be worth the compile of a kernel that is rarely used.
const RARE_KERNEL_MICROSECONDS: f64 = 2.0;
/// An operand stays in the L2 if it takes at most this share of it.
const CACHED_SHARE: f64 = 1.0 / 3.0;

pub(super) fn estimate(
    problem: &Problem,
    machine: &Machine,
    profile: &Profile,
    distribution: &Distribution,
) -> Estimate {
    let Machine { device, rates, fitted } = machine;
    let per_microsecond = |rate: f64| rate * device.multiprocessors as f64 * rates.clocks_per_microsecond;
    let slabs = Slabs(&problem.batch).count() as f64;

    let path = slabs * busiest_worker(machine, profile, distribution) / rates.clocks_per_microsecond;
    let memory = profile.traffic * memory_bytes(problem, machine, profile, distribution)
        / per_microsecond(rates.memory);

    let main = slabs * profile.start_microseconds
        + softly_longer(path, memory)
        + fitted.contention * path.min(memory);

    let packing = problem.packs().fold(0.0, |sum, pack| {
        sum + fitted.pack_start_microseconds + pack_bytes(pack, machine) / per_microsecond(rates.memory)
    });

    let splits = distribution.split_tiles > 0;
    let reduction = if splits {
        let partials =
            distribution.slices + if distribution.is_stream_k() { distribution.split_tiles } else { 0 };
        let used = distribution.tile.clamp(MatrixCoord::new(0, 0), problem.extent()).count();
        let partial_bytes = (used * problem.dtype().accumulator().size()) as f64;
        let store =
            partial_bytes / profile.blocks as f64 / fitted.partial_store_rate / rates.clocks_per_microsecond;
        // The sum writes along rows, which a swapped product's output does not have in lines.
        let traffic = if problem.is_swapped { fitted.swapped_reduce_traffic } else { fitted.reduce_traffic };
        let sum = traffic * partials as f64 * partial_bytes / per_microsecond(rates.memory);
        slabs * (store + fitted.reduce_start_microseconds + sum)
    } else {
        0.0
    };
    let handicap = RARE_KERNEL_MICROSECONDS * profile.rare_kernels[usize::from(splits)];
    Estimate { path, memory, packing, reduction, total: main + packing + reduction, handicap }
}

fn pack_bytes(pack: &Pack, Machine { fitted, .. }: &Machine) -> f64 {
    let matrices = pack.batch.iter().product::<usize>() as f64;
    let word = pack.quantized.as_ref().map_or(1, |quantized| quantized.format.word().count());
    let read = (pack.extent.count() / word * pack.from.dtype.size()) as f64 * matrices;
    let tiles = if pack.is_thin() { 0.0 } else { pack.tiles() as f64 };
    ((read + pack.bytes as f64) * fitted.pack_traffic).max(tiles * fitted.pack_tile_bytes)
}

/// The longer of two times that overlap, and somewhat more when they are close.
pub(super) fn softly_longer(first: f64, second: f64) -> f64 {
    (first.powi(8) + second.powi(8)).sqrt().sqrt().sqrt()
}

fn busiest_worker(machine: &Machine, profile: &Profile, distribution: &Distribution) -> f64 {
    let Machine { device, rates, fitted } = machine;
    // The clocks for `workers` workers to do `items` work items of `steps` steps in all, each. Of those,
    // `in_step` in a row are at the same depth along K.
    let wave = |workers: usize, in_step: usize, items: f64, steps: f64| {
        let blocks = workers * profile.blocks;
        let together = blocks.div_ceil(device.multiprocessors) as f64;
        let load = blocks.min(device.multiprocessors) as f64 / device.multiprocessors as f64;
        let neighbours = (profile.neighbours as f64 * load).min(in_step as f64);
        let bytes = l2_bytes(profile, distribution, neighbours, fitted.coalescing);
        let busy = together * softly_longer(profile.step_clocks, bytes * load / rates.l2);
        // The more of the device is busy, the lower its clock.
        let heat =
            load * load * fitted.throttling * (profile.step_work + bytes / fitted.bytes_per_clock_of_power);
        steps * (softly_longer(busy, profile.step_latency) + heat)
            + items * (profile.item_clocks - profile.hidden_clocks).max(0.0)
    };
    let (workers, steps) = (profile.workers(device), distribution.steps as f64);
    let (waves, rest) = (distribution.whole_tiles() / workers, distribution.whole_tiles() % workers);
    let mut clocks =
        waves as f64 * wave(workers, workers, 1.0, steps) + profile.hidden_clocks.min(profile.item_clocks);
    if rest > 0 {
        clocks += wave(rest, rest, 1.0, steps);
    }
    if distribution.slices > 0 {
        let (in_step, items) =
            if distribution.is_stream_k() { (1, 2.0) } else { (distribution.split_tiles, 1.0) };
        clocks += wave(
            distribution.slices,
            in_step,
            items,
            (distribution.split_tiles * distribution.steps).div_ceil(distribution.slices) as f64,
        );
    }
    clocks
}

/// What a step of one block asks of the L2, if that many `neighbours` work on consecutive tiles.
fn l2_bytes(profile: &Profile, distribution: &Distribution, neighbours: f64, coalescing: f64) -> f64 {
    let neighbours = neighbours.clamp(1.0, distribution.grid.count() as f64);
    let across = (neighbours / distribution.band as f64).clamp(1.0, distribution.grid.column() as f64);
    let left = |readers: f64| 1.0 - coalescing * (1.0 - 1.0 / readers);
    profile.step_bytes[Side::A] * left(across) + profile.step_bytes[Side::B] * left(neighbours / across)
}

fn memory_bytes(problem: &Problem, machine: &Machine, profile: &Profile, distribution: &Distribution) -> f64 {
    let Machine { device, rates, fitted } = machine;
    let bytes = |MatrixBatch { matrices, extent, slabs }: MatrixBatch| {
        let along = |axis: usize| if matrices.strides[axis] == 0 { 1.0 } else { extent[axis] as f64 };
        matrices.count(slabs.0) as f64 * along(0) * along(1) * matrices.dtype.size() as f64
    };
    let [a, b] = Side::BOTH.map(|side| bytes(problem.operand(side)));
    let epilogue: f64 = problem
        .inputs
        .iter()
        .chain(&problem.outputs)
        .map(|matrices| bytes(problem.like_product(matrices)))
        .sum();

    // A wave reads the rows of A and the columns of B that it touches once, if its workers keep in step.
    let grid = distribution.grid;
    let cached =
        |bytes: f64| bytes / distribution.batch.count().max(1) as f64 <= rates.l2_bytes * CACHED_SHARE;
    let bands = grid.row().div_ceil(distribution.band) as f64;
    let waves_per_band = (distribution.band * grid.column()) as f64 / profile.workers(device) as f64;
    let a_reads = if cached(a / bands) { 1.0 } else { waves_per_band.max(1.0) };
    let b_reads = if cached(b) { 1.0 } else { (bands * waves_per_band.min(1.0)).max(1.0) };
    // What a second worker reads too may have to cross between the halves of the L2.
    let crossing = |readers: usize| fitted.crossing * (1.0 - 1.0 / readers as f64);
    let mut operands = a * (a_reads + crossing(grid.column())) + b * (b_reads + crossing(grid.row()));
    // Stream-K's workers are each at another depth, so none finds what its neighbour read.
    if distribution.is_stream_k() && !cached(a + b) {
        let all = a * grid.column() as f64 + b * grid.row() as f64;
        operands += fitted.scattered * (all - operands).max(0.0) * distribution.split_tiles as f64
            / distribution.tiles() as f64;
    }
    operands + fitted.epilogue_traffic * epilogue
}
