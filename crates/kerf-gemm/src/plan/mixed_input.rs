//! The tilings of Hopper's loop for quantized weights.

use super::{
    cost::{Assignment, Profile, softly_longer},
    hopper::{COLUMN_CLOCKS, LANE_ELEMENTS},
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine},
};
use crate::{
    kernel::{
        mixed_input::{BlockMemory, MixedInputTiling, stage_bytes},
        roles::{CLUSTER, CONSUMERS, GPCS},
    },
    mainloop::mixed_input::{HEIGHTS, MixedInputCode, WEIGHTS},
    problem::{Format, Problem},
};
use kerf_core::{
    Device, Major, Side,
    arch::{LINE_BYTES, Math},
    pipeline::{boxes::Boxes, tma::MAX_STAGES},
    shared::StagedTile,
    warp::subtile::SUBTILE,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// It takes only operands that TMA can read as they lie.
pub(super) fn offers(problem: &Arc<Problem>, device: &Device, format: Format, math: Math) -> Vec<Offer> {
    let is_wide = |side| {
        let operand = problem.operand(side);
        operand.matrices.is_wide([Major::K, format.major][side], operand.extent)
    };
    if device.sm != Some(90) || !Side::BOTH.into_iter().all(is_wide) {
        return Vec::new();
    }
    let (code, free) =
        (MixedInputCode { format, math }, device.shared_memory - BlockMemory::default().first_stage);
    let most_blocks = CLUSTER.min(problem.n.div_ceil(WEIGHTS.row())).min(device.multiprocessors);
    let offer = |rows, blocks| {
        let tile = StagedTile { rows, major: Major::K, math };
        let boxes = Boxes::new(problem.operand(Side::A), tile, rows, blocks > 1);
        let stages = (free / stage_bytes(code, rows)).min(MAX_STAGES);
        let tiling = MixedInputTiling { code, rows, blocks, boxes, stages };
        Offer { problem: problem.clone(), tiling: Tiling::MixedInput(tiling) }
    };
    let heights = HEIGHTS.into_iter().take(HEIGHTS.partition_point(|&rows| rows < problem.m) + 1);
    // Multicast makes two blocks wait for each other, which pays only if A is most of a stage.
    let clusters = |rows| 1..=if rows * LINE_BYTES > code.word_bytes() { most_blocks } else { 1 };
    heights.flat_map(|rows| clusters(rows).map(move |blocks| offer(rows, blocks))).collect()
}

pub(super) fn profile(
    problem: &Problem,
    Machine { device, fitted, .. }: &Machine,
    tiling: &MixedInputTiling,
) -> Profile {
    let &MixedInputTiling { code, rows, blocks, stages, .. } = tiling;
    let tensor_cores = (CONSUMERS * rows) as f64 * COLUMN_CLOCKS;
    let conversions = WEIGHTS.count() as f64 * fitted.mixed_element / ISSUED_LANES
        + code.parts().count() as f64 * fitted.mixed_scale;
    let refill = if blocks == 1 { fitted.hopper_refill } else { fitted.multicast_refill };
    let epilogue = CONSUMERS as f64 * LANE_ELEMENTS * problem.gemm.epilogue.instructions() as f64;
    let subtiles = rows.min(problem.m).div_ceil(SUBTILE.column()) as f64;
    Profile {
        tile: MatrixCoord::new(rows, blocks * WEIGHTS.row()),
        depth: WEIGHTS.column(),
        blocks,
        resident: 1,
        neighbours: (device.multiprocessors / GPCS / blocks).max(1),
        // The same warps convert and multiply, so neither hides the other in full.
        step_clocks: softly_longer(tensor_cores, conversions)
            + fitted.contention * tensor_cores.min(conversions),
        step_latency: refill / (stages - 1) as f64,
        step_bytes: [rows.min(problem.m) * LINE_BYTES / blocks, code.word_bytes()].map(|bytes| bytes as f64),
        traffic: 1.0,
        step_work: tensor_cores,
        item_clocks: fitted.hopper_item + subtiles * (fitted.mixed_subtile + epilogue),
        start_microseconds: fitted.hopper_start_microseconds,
        assignment: Assignment::Persistent,
        ..Profile::usual()
    }
}
