//! The tilings of the Hopper loop.

use super::{
    Offer, Tiling as AnyTiling,
    cost::{Profile, softly_longer},
    cover, packed,
};
use crate::{
    Device,
    epilogue::staged::routes::{MAX_LOOKAHEAD, Routes},
    kernel::hopper::{Sharing, Tiling},
    problem::{Major, Problem},
    threadblock::{LINE_BYTES, Math, tma::MAX_STAGES},
    warp::mma::PIECE,
    warpgroup,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const MIN_STAGES: usize = 3;

/// What TMA takes for one box, and a consumer between two tiles.
const BOX_CLOCKS: f64 = 110.0;
const ITEM_CLOCKS: f64 = 370.0;
/// What a piece takes besides its arithmetic, in a loop and unrolled.
const PIECE_CLOCKS: [f64; 2] = [350.0, 200.0];
/// Alone, and sharing loads: the shortest step, the way from a stage's release to its next use, and the
/// way from a launch to the first step.
const SHORTEST_STEP_CLOCKS: [f64; 2] = [200.0, 370.0];
const REFILL_CLOCKS: [f64; 2] = [1000.0, 2300.0];
const START_MICROSECONDS: [f64; 2] = [2.8, 3.15];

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
                    let profile = profile(&problem, &routes, &tiling);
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
    let in_panels = problem.majors()[1] == Major::Column && block.column() > PIECE.column();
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

/// The clocks that a step takes on the busiest of the tensor cores, shared memory and TMA.
fn step_clocks(problem: &Problem, tiling: &Tiling, rows: [f64; 2], straddles: f64) -> f64 {
    let (team, width) = (tiling.team() as f64, tiling.block.column() as f64);
    let tensor_cores = team * 2.0 * width + 10.0;
    let shared_memory = team * (warpgroup::ROWS as f64 + width) + 0.56 * (rows[0] + rows[1]);
    let boxes = |which: usize| match (problem.majors()[which], (rows[which] / 64.0).ceil()) {
        (Major::Row, _) => 1.0,
        (Major::Column, panels) if panels % 2.0 == 0.0 => panels / tiling.cluster()[1 - which] as f64,
        (Major::Column, panels) => panels,
    };
    let tma = BOX_CLOCKS * (boxes(0) + boxes(1)) + 0.15 * (rows[0] + straddles * rows[1]);
    softly_longer(softly_longer(tensor_cores, shared_memory), tma)
}

fn epilogue_clocks(problem: &Problem, routes: &Routes, tiling: &Tiling) -> f64 {
    let copied_out = routes.sinks.iter().filter(|sink| sink.map.is_none()).count();
    let instructions = problem.gemm.epilogue.instructions() + 2 * routes.sinks.len() + 20 * copied_out;
    let piece = PIECE_CLOCKS[usize::from(routes.is_light(&problem.gemm.epilogue))];
    (tiling.block.column() / PIECE.column()) as f64 * (piece + (tiling.team() * 16 * instructions) as f64)
}

fn profile(problem: &Problem, routes: &Routes, tiling: &Tiling) -> Profile {
    let (block, cluster, passes) = (tiling.block, tiling.cluster(), tiling.math.passes() as f64);
    let shares = cluster.count() - 1;
    let rows = [0, 1].map(|which| tiling.staged[which].min(problem.extent()[which]) as f64);
    // Panels that start in the middle of a cache line touch two.
    let straddles = if tiling.staged == block { 1.0 } else { 1.6 };
    let loaded_rows = rows[0] / cluster.column() as f64 + straddles * rows[1] / cluster.row() as f64;

    let step_clocks = passes * step_clocks(problem, tiling, rows, straddles);
    let item_clocks = ITEM_CLOCKS + epilogue_clocks(problem, routes, tiling);
    let tile_clocks = problem.k.div_ceil(tiling.math.stage_depth()) as f64 * step_clocks;
    Profile {
        tile: block * cluster,
        depth: tiling.math.stage_depth(),
        blocks: cluster.count(),
        resident: 1,
        step_clocks,
        step_latency: passes
            * (REFILL_CLOCKS[shares] / (tiling.stages - 1) as f64).max(SHORTEST_STEP_CLOCKS[shares]),
        step_bytes: passes * loaded_rows * LINE_BYTES as f64,
        step_work: passes * (tiling.team() * 2 * block.column()) as f64,
        item_clocks,
        hidden_clocks: if tiling.team() == 1 {
            0.62 * tile_clocks.clamp(item_clocks / 2.0, item_clocks)
        } else {
            0.0
        },
        start_microseconds: START_MICROSECONDS[shares],
        persistent: true,
    }
}
