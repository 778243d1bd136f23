//! The tilings of the Hopper loop.

use super::{
    Offer, Tiling as AnyTiling,
    cost::{Profile, softly_longer},
    cover, packed,
};
use crate::{
    Device,
    epilogue::staged::routes::{MAX_LOOKAHEAD, Routes},
    kernel::hopper::{Cut, GROUPS, Sharing, Tiling, can_stack},
    problem::{Major, Problem},
    threadblock::{LINE_BYTES, Math, tma::MAX_STAGES},
    warp::mma::PIECE,
    warpgroup,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const MIN_STAGES: usize = 3;

/// What TMA takes for a box, for a line of the L2 that it reads, and for a row past the edge that it clears.
const BOX_CLOCKS: f64 = 39.0;
const LINE_CLOCKS: f64 = 0.81;
const CLEARED_ROW_CLOCKS: f64 = 1.4;
/// How many more lines a factor touches if its pitch is not a whole number of them.
const MISALIGNMENT: f64 = 0.59;
/// What a consumer takes between two tiles, and what its block can store in a clock.
const ITEM_CLOCKS: f64 = 270.0;
const STORE_BYTES: f64 = 18.0;
/// For a heavy epilogue and a light one: what a piece takes besides its arithmetic, and the share that a
/// ping-pong consumer hides.
const PIECE_CLOCKS: [f64; 2] = [350.0, 220.0];
const HIDDEN: [f64; 2] = [0.62, 0.39];
/// Alone, and sharing loads: the shortest step, the way from a stage's release to its next use, and the
/// way from a launch to the first step.
const SHORTEST_STEP_CLOCKS: [f64; 2] = [220.0, 240.0];
const REFILL_CLOCKS: [f64; 2] = [1800.0, 2400.0];
const START_MICROSECONDS: [f64; 2] = [2.79, 2.84];

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math) -> Vec<Offer> {
    if device.sm != Some(90) {
        return Vec::new();
    }
    let problem = packed(problem, math, 16);
    let routes = Routes::new(&problem);
    let mut widths = warpgroup::widths(math, routes.is_light(&problem.gemm.epilogue));
    widths.truncate(widths.partition_point(|pieces| pieces * PIECE.column() < problem.n) + 1);
    let mut offers = Vec::new();
    for rows in [2 * warpgroup::ROWS, warpgroup::ROWS] {
        for &pieces in &widths {
            let block = MatrixCoord::new(rows, pieces * PIECE.column());
            let grid = cover(problem.extent(), block);
            let sharings =
                [(Sharing::None, true), (Sharing::B, grid.row() > 1), (Sharing::A, grid.column() > 1)];
            for (sharing, _) in sharings.into_iter().filter(|&(sharing, useful)| {
                useful && (sharing == Sharing::None || device.multiprocessors > 1)
            }) {
                if let Some(tiling) = fit(&problem, device, &routes, math, block, sharing) {
                    let profile = profile(&problem, device, &routes, &tiling);
                    offers.push(Offer {
                        problem: problem.clone(),
                        tiling: AnyTiling::Hopper(tiling),
                        profile,
                    });
                }
            }
        }
    }
    offers
}

/// Divides shared memory between the pipeline's stages and the epilogue's inputs.
fn fit(
    problem: &Problem,
    device: &Device,
    routes: &Routes,
    math: Math,
    block: MatrixCoord,
    sharing: Sharing,
) -> Option<Tiling> {
    let in_panels = problem.majors()[1] == Major::Column
        && block.column() > PIECE.column()
        && !can_stack(problem, 1, PIECE.column());
    let staged = MatrixCoord::new(
        block.row(),
        block.column().next_multiple_of(if in_panels { math.stage_depth() } else { 1 }),
    );
    let stage_bytes = (staged.row() + staged.column()) * LINE_BYTES;
    let stages_with = |lookahead| {
        (device.shared_memory.saturating_sub(routes.end(lookahead)) / stage_bytes).min(MAX_STAGES)
    };
    let pieces = (block.column() / PIECE.column()).min(MAX_LOOKAHEAD);
    // Inputs get all the room that costs no stage, or else no more than leaves five.
    let stages = stages_with(pieces.min(2));
    let lookahead = (1..=pieces).rev().find(|&lookahead| stages_with(lookahead) >= stages.min(5))?;
    let stages = stages_with(lookahead);
    (stages >= MIN_STAGES).then_some(Tiling { math, block, staged, sharing, stages, lookahead })
}

/// The rows of factor number `which` that a stage holds.
fn staged_rows(problem: &Problem, tiling: &Tiling, which: usize) -> f64 {
    tiling.staged[which].min(problem.extent()[which]) as f64
}

/// The lines of the L2 that one block asks for, to fill its share of a stage of factor number `which`.
fn lines(problem: &Problem, tiling: &Tiling, which: usize) -> f64 {
    let (matrices, major) = (&problem.factors[which].matrices, problem.majors()[which]);
    let pitch = major.along_and_across(matrices.strides).1 * matrices.dtype.size();
    let misalignment =
        if pitch > LINE_BYTES && !pitch.is_multiple_of(LINE_BYTES) { MISALIGNMENT } else { 0.0 };
    // An odd width takes its lines in halves, or starts in the middle of them.
    let (width, depth) = (tiling.block[which], tiling.math.stage_depth());
    let halves =
        if major == Major::Column && width > depth && !width.is_multiple_of(depth) { 2.0 } else { 1.0 };
    (1.0 + misalignment) * halves * staged_rows(problem, tiling, which) / tiling.cluster()[1 - which] as f64
}

/// The clocks that a stage takes on the busiest of the tensor cores, shared memory and TMA.
fn stage_clocks(problem: &Problem, tiling: &Tiling) -> f64 {
    let both = |cost: &dyn Fn(usize) -> f64| cost(0) + cost(1);
    let (team, width) = (tiling.team() as f64, tiling.block.column() as f64);
    let tensor_cores = team * 2.0 * width + 10.0;
    let shared_memory =
        team * (warpgroup::ROWS as f64 + width) + 0.48 * both(&|which| staged_rows(problem, tiling, which));
    let tma = both(&|which| {
        let (extent, block) = (problem.extent()[which], tiling.block[which]);
        let overhang = extent.next_multiple_of(block * tiling.cluster()[which]) - extent;
        let cleared = if extent < block { 0 } else { overhang.min(block) };
        BOX_CLOCKS * Cut::new(problem, tiling, which).boxes() as f64
            + LINE_CLOCKS * lines(problem, tiling, which)
            + CLEARED_ROW_CLOCKS * cleared as f64
    });
    softly_longer(softly_longer(tensor_cores, shared_memory), tma)
}

fn epilogue_clocks(problem: &Problem, routes: &Routes, tiling: &Tiling) -> f64 {
    let copied_out = routes.sinks.iter().filter(|sink| sink.map.is_none()).count();
    let instructions = problem.gemm.epilogue.instructions() + 2 * routes.sinks.len() + 20 * copied_out;
    let piece = PIECE_CLOCKS[usize::from(routes.is_light(&problem.gemm.epilogue))];
    let pieces = (tiling.block.column() / PIECE.column()) as f64;
    let elements = tiling.block.clamp(MatrixCoord::new(0, 0), problem.extent()).count();
    let bytes = elements * problem.outputs.iter().map(|output| output.dtype.size()).sum::<usize>();
    softly_longer(pieces * (piece + (tiling.team() * 16 * instructions) as f64), bytes as f64 / STORE_BYTES)
}

fn profile(problem: &Problem, device: &Device, routes: &Routes, tiling: &Tiling) -> Profile {
    let (block, cluster, passes) = (tiling.block, tiling.cluster(), tiling.math.passes() as f64);
    let (shares, is_light) = (cluster.count() - 1, routes.is_light(&problem.gemm.epilogue));
    let step_clocks = passes * stage_clocks(problem, tiling);
    let item_clocks = ITEM_CLOCKS + epilogue_clocks(problem, routes, tiling);
    let tile_clocks = problem.k.div_ceil(tiling.math.stage_depth()) as f64 * step_clocks;
    Profile {
        tile: block * cluster,
        depth: tiling.math.stage_depth(),
        blocks: cluster.count(),
        resident: 1,
        neighbours: (device.multiprocessors / GROUPS / cluster.count()).max(1),
        step_clocks,
        step_latency: passes
            * (REFILL_CLOCKS[shares] / (tiling.stages - 1) as f64).max(SHORTEST_STEP_CLOCKS[shares]),
        step_bytes: [0, 1].map(|which| passes * lines(problem, tiling, which) * LINE_BYTES as f64),
        step_work: passes * (tiling.team() * 2 * block.column()) as f64,
        item_clocks,
        hidden_clocks: if tiling.team() == 1 {
            HIDDEN[usize::from(is_light)] * tile_clocks.clamp(item_clocks / 2.0, item_clocks)
        } else {
            0.0
        },
        start_microseconds: START_MICROSECONDS[shares],
        // Each heavy epilogue has a kernel of its own for the sum of split tiles.
        rare_kernels: [0.0, if is_light { 0.0 } else { 1.0 }],
        persistent: true,
    }
}
