//! The tilings of the Hopper loop.

use super::{Offer, Tiling as AnyTiling, cost::Profile, cover, packed};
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

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math) -> Vec<Offer> {
    if device.sm != Some(90) {
        return Vec::new();
    }
    let problem = packed(problem, math, 16);
    let routes = Routes::new(&problem);
    let mut offers = Vec::new();
    for rows in [2 * warpgroup::ROWS, warpgroup::ROWS] {
        for pieces in 1..=warpgroup::max_pieces(math).min(problem.n.div_ceil(PIECE.column())) {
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

fn profile(problem: &Problem, routes: &Routes, tiling: &Tiling) -> Profile {
    let (block, cluster, passes) = (tiling.block, tiling.cluster(), tiling.math.passes() as f64);
    let team = (block.row() / warpgroup::ROWS) as f64;
    let width = block.column() as f64;
    // An instruction takes half a clock for each column, unless reading shared memory takes longer.
    let step_clocks = passes * team * 4.0 * (width / 2.0).max(24.0 + width / 4.0);
    let loaded_rows =
        block.row().min(problem.m) / cluster.column() + block.column().min(problem.n) / cluster.row();
    let copied_out = routes.sinks.iter().filter(|sink| sink.map.is_none()).count() as f64;
    let instructions =
        16.0 * (problem.gemm.epilogue.instructions() + 2 * routes.sinks.len()) as f64 + 200.0 * copied_out;
    let epilogue = width / 32.0 * (150.0 + team * instructions);
    let steps = problem.k.div_ceil(tiling.math.stage_depth()) as f64;
    Profile {
        tile: block * cluster,
        depth: tiling.math.stage_depth(),
        blocks: cluster.count(),
        resident: 1,
        step_clocks,
        step_latency: passes * (1600.0 / (tiling.stages - 1) as f64).max(120.0),
        step_bytes: passes * (loaded_rows * LINE_BYTES) as f64,
        item_clocks: 300.0 + epilogue,
        hidden_clocks: if tiling.is_cooperative() { 0.0 } else { (steps * step_clocks).max(epilogue / 2.0) },
        start_microseconds: 2.2 + 0.3 * (cluster.count() - 1) as f64,
        persistent: true,
    }
}
