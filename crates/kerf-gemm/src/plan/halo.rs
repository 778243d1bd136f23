//! The tiling of the depthwise kernel that stages its image. Its clocks are counted from its instructions, and not fitted.

use super::{
    cost::Profile,
    rates::{ISSUED_LANES, Machine},
};
use crate::{
    kernel::halo::{HaloCode, HaloTiling, RESIDENT, RUN},
    problem::{Depthwise, Halo, Problem},
};
use kerf_core::{Device, global::WIDEST_ACCESS, thread::ACCESS};
use kerf_layout::MatrixCoord;

const MAX_THREADS: usize = 128;
/// A longer run of taps would not leave a thread's sums in registers.
const MAX_TAPS: usize = 7;
const IN_FLIGHT: usize = 8;
/// Each stride is another kernel, and pixels that lie further apart share few reads.
const MAX_STRIDE: usize = 4;
/// The vectors of a pixel that a tile may have. Fewer than four use half of what device memory delivers.
const ACROSS: [usize; 5] = [8, 6, 4, 2, 1];
const FAST_ACROSS: usize = 4;
/// The vectors that fill all banks of shared memory.
const BANKS: usize = 8;
/// The shared memory that a block takes at least and at most, and what it needs besides its stages.
const SHARED_BYTES: [usize; 2] = [32 << 10, 56 << 10];
const OTHER_SHARED_BYTES: usize = 3 << 10;
/// The most runs of a tile's line, and the most lines or images of a tile.
const MAX_SIDE: usize = 128;
/// The instructions that stage one vector, that find an item and store its results, and that start a tile.
const STAGE_INSTRUCTIONS: usize = 28;
const ITEM_INSTRUCTIONS: usize = 100;
const TILE_INSTRUCTIONS: usize = 400;

fn code(problem: &Problem, halo: &Halo, device: &Device) -> HaloCode {
    let (size, line) = (problem.dtype().size(), halo.axes[1]);
    let width = if device.is_cuda { WIDEST_ACCESS / size } else { ACCESS };
    let taps = line.taps.div_ceil(line.taps.div_ceil(MAX_TAPS));
    let [least, most] = SHARED_BYTES;
    let shared = (device.shared_memory / RESIDENT).clamp(least, most).min(device.shared_memory);
    let (bytes, vector) = (shared.saturating_sub(OTHER_SHARED_BYTES), width * size);
    let sums_taps = problem.depthwise == Some(Depthwise::Taps);
    let (other, other_vector) = if sums_taps { (bytes / 4, WIDEST_ACCESS) } else { (bytes * 3 / 8, vector) };
    HaloCode {
        threads: device.block_threads(MAX_THREADS),
        width,
        group: halo.group,
        taps,
        rest: if sums_taps { line.taps % taps } else { 0 },
        stride: line.stride,
        is_spread: halo.axes.iter().any(|axis| axis.spread > 1),
        // The sums over pixels stay in registers meanwhile.
        in_flight: if sums_taps || taps <= MAX_TAPS / 2 { IN_FLIGHT } else { IN_FLIGHT / 2 },
        room: [(bytes - other) / vector, other / other_vector],
    }
}

/// The lengths that cut `whole` into nearly equal parts.
fn parts(whole: usize) -> impl Iterator<Item = usize> + Clone {
    (1..=whole.min(MAX_SIDE)).filter(move |&part| whole.div_ceil(whole.div_ceil(part)) == part)
}

/// The tiling with the fewest instructions, unless none fits in shared memory.
pub(crate) fn tiling(problem: &Problem, device: &Device) -> Option<HaloTiling> {
    let halo = problem.halo.as_ref().filter(|halo| halo.axes[1].stride <= MAX_STRIDE)?;
    let (code, [height, width]) = (code(problem, halo, device), halo.axes);
    code.width.is_multiple_of(code.group).then_some(())?;
    let (vectors, all_runs) = (problem.n.div_ceil(code.width), width.pixels.div_ceil(RUN));
    let sums_taps = problem.depthwise == Some(Depthwise::Taps);
    let line_taps = if sums_taps { width.taps } else { width.taps.next_multiple_of(code.taps) };
    let fitting = |across: usize, runs: usize, lines: usize, images: usize| {
        let staged = [height.reach(lines), (runs * RUN - 1) * width.stride + line_taps];
        // The next slot takes the next line of results, or of taps.
        let step = if sums_taps { height.stride } else { 1 };
        let spreads = |pitch: &usize| (pitch * step) % BANKS == across % BANKS;
        let pitch = (staged[1] * across..).take(BANKS).find(spreads).unwrap_or(staged[1] * across);
        let other = if sums_taps {
            halo.taps() * code.group * code.width / ACCESS
        } else {
            images * lines * (runs * RUN + 1)
        };
        let has_threads = sums_taps || across * height.taps * (line_taps / code.taps) <= code.threads;
        let grid = [halo.images.div_ceil(images), height.pixels.div_ceil(lines), all_runs.div_ceil(runs)];
        (images * staged[0] * pitch <= code.room[0]
            && other * across <= code.room[1]
            && has_threads
            && across <= code.threads)
            .then_some(HaloTiling { code, across, runs, lines, images, staged, pitch, grid })
    };
    let mut tilings = Vec::new();
    for across in ACROSS.map(|across| across.min(vectors)) {
        for (runs, lines) in
            parts(all_runs).flat_map(|runs| parts(height.pixels).map(move |lines| (runs, lines)))
        {
            let images = if lines == height.pixels { halo.images } else { 1 };
            tilings.extend(parts(images).map_while(|images| fitting(across, runs, lines, images)));
        }
    }
    let cost = |tiling: &HaloTiling| {
        let blocks = tiling.grid.iter().product::<usize>() * vectors.div_ceil(tiling.across);
        let slowness = (FAST_ACROSS.min(vectors) / tiling.across).max(1);
        // The last blocks have their multiprocessor to themselves, and so run for longer than their share.
        (blocks + device.multiprocessors * RESIDENT / 2) * instructions(problem, tiling) * slowness
    };
    tilings.into_iter().min_by_key(cost)
}

/// What a tile takes each thread.
fn instructions(
    problem: &Problem,
    &HaloTiling { code, across, runs, lines, images, staged, .. }: &HaloTiling,
) -> usize {
    let [height, width] = problem.halo.expect("the tiling is of a halo").axes;
    let (slots, items) = (code.threads / across, images * lines * runs);
    let run = code.reach(code.taps) * (code.width + 1) + code.group * code.taps * (RUN * code.width + 2);
    let (tap_runs, places) = (height.taps * width.taps.div_ceil(code.taps), images * staged[0] * staged[1]);
    let (places, sums) = if problem.depthwise == Some(Depthwise::Taps) {
        (places, items.div_ceil(slots) * (tap_runs.div_ceil(height.spread) * run + ITEM_INSTRUCTIONS))
    } else {
        (places + items * RUN, items.div_ceil(slots / tap_runs) * (run + RUN * code.width))
    };
    places.div_ceil(slots) * STAGE_INSTRUCTIONS + sums + TILE_INSTRUCTIONS
}

/// A tile's rows and columns of the result, and the terms of one of its steps.
pub(super) fn tile(problem: &Problem, tiling: &HaloTiling) -> (MatrixCoord, usize) {
    let (columns, tiles) = (tiling.across * tiling.code.width, tiling.grid.iter().product());
    match problem.depthwise {
        Some(Depthwise::Taps) => (MatrixCoord::new(problem.m.div_ceil(tiles), columns), problem.k),
        _ => (MatrixCoord::new(problem.m, columns), problem.k.div_ceil(tiles)),
    }
}

pub(super) fn profile(problem: &Problem, machine: &Machine, tiling: &HaloTiling) -> Profile {
    let ((tile, depth), HaloTiling { code, images, staged, .. }) = (tile(problem, tiling), *tiling);
    let bytes = |pixels: usize| (pixels * tile.column() * problem.dtype().size()) as f64;
    let step_clocks = (code.threads * instructions(problem, tiling)) as f64 / ISSUED_LANES;
    Profile {
        tile,
        depth,
        steps: (problem.depthwise == Some(Depthwise::Pixels)).then(|| tiling.grid.iter().product()),
        resident: RESIDENT,
        step_clocks,
        step_latency: RESIDENT as f64 * step_clocks,
        step_bytes: [bytes(images * staged[0] * staged[1]), bytes(depth)],
        traffic: 1.0,
        start_microseconds: machine.fitted.vector_start_microseconds,
        ..Profile::usual()
    }
}
