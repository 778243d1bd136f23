//! The tilings of the tensor-op loop.

use super::{
    cost::Profile,
    offer::{Offer, Tiling, packed},
    rates::Rates,
};
use crate::{
    mainloop::tensor_op::{TensorOpTiling, stage_bytes},
    problem::Problem,
};
use kerf_core::{
    Device, Side,
    arch::{LINE_BYTES, Math},
    warp::LANES,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// The tiles of a block and of a warp, and the most stages that help.
type Tiles = (MatrixCoord, MatrixCoord, usize);

const TILES: [Tiles; 4] = [
    (MatrixCoord::new(128, 256), MatrixCoord::new(64, 64), 4),
    (MatrixCoord::new(128, 128), MatrixCoord::new(64, 64), 3),
    (MatrixCoord::new(128, 64), MatrixCoord::new(64, 32), 3),
    (MatrixCoord::new(64, 64), MatrixCoord::new(32, 32), 4),
];

/// A tiling gives up stages to fit a card, down to this many.
const MIN_STAGES: usize = 3;

/// The narrowest copy that `cp.async` makes, and the widest.
const NARROW: usize = 4;
const WIDE: usize = 16;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math) -> Vec<Offer> {
    let (wide, narrow) = (packed(problem, math, WIDE), packed(problem, math, NARROW));
    let packs = |problem: &Problem| problem.operands.iter().map(|operand| operand.packs.len()).sum::<usize>();
    let narrow = (packs(&narrow) < packs(&wide)).then_some(narrow);
    let variants = [wide].into_iter().chain(narrow);
    variants
        .flat_map(|problem| TILES.into_iter().filter_map(move |tiles| offer(&problem, device, math, tiles)))
        .collect()
}

fn offer(problem: &Arc<Problem>, device: &Device, math: Math, (block, warp, stages): Tiles) -> Option<Offer> {
    let majors = problem.majors();
    let access_bytes = Side::BOTH.map(|side| {
        let operand = problem.operand(side);
        let alignment = operand.matrices.alignment(majors[side], operand.extent);
        if alignment.is_some_and(|bytes| bytes < WIDE) { NARROW } else { WIDE }
    });
    let stages = (device.shared_memory / stage_bytes(block)).clamp(MIN_STAGES, stages);
    let tiling = TensorOpTiling { block, warp, stages, math, majors, access_bytes };
    let (_, shared_bytes) = tiling.shared_memory();
    let registers = tiling.warp.count() / LANES;
    // Promotion keeps two accumulators. Narrow copies get only the smallest tile, since each is another kernel.
    let max_registers = if access_bytes != [WIDE; 2] {
        32
    } else if math.promotes() {
        64
    } else {
        128
    };
    if shared_bytes > device.shared_memory || registers > max_registers {
        return None;
    }

    let passes = math.passes() as f64;
    let tensor = (tiling.block.count() * 64) as f64 / Rates::of(device).mma;
    // Shared memory moves 128 bytes a clock: a line for each row of each warp, and each copy's bytes.
    let reads = (tiling.block / tiling.warp).count() * (tiling.warp.row() + tiling.warp.column());
    let writes = tiling.block.row() * WIDE / access_bytes[Side::A]
        + tiling.block.column() * WIDE / access_bytes[Side::B];
    let profile = Profile {
        tile: tiling.block,
        depth: math.stage_depth(),
        blocks: 1,
        neighbours: 1,
        resident: (device.shared_memory / shared_bytes)
            .min(65_536 / (tiling.threads() * (registers + 120)))
            .max(1),
        step_clocks: passes * 1.12 * tensor.max((reads + writes) as f64),
        step_latency: passes * (520.0 + 6.0 * registers as f64),
        step_bytes: Side::BOTH.map(|side| passes * (tiling.block[side] * LINE_BYTES) as f64),
        step_work: 0.0,
        item_clocks: 2700.0
            + (tiling.block.count() * (80 + problem.gemm.epilogue.instructions())) as f64 / 128.0,
        hidden_clocks: 0.0,
        start_microseconds: 1.5,
        rare_kernels: [if device.sm == Some(90) { 1.0 } else { 0.0 }; 2],
        persistent: false,
    };
    Some(Offer { problem: problem.clone(), tiling: Tiling::TensorOp(tiling), profile })
}
