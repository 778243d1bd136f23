//! The tilings of the tensor-op loop.

use super::{
    cost::Profile,
    offer::{Offer, Tiling, packed},
    rates::{ISSUED_LANES, Machine, REGISTERS},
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

/// The most registers that an accumulator may take. Promotion keeps two accumulators. Narrow copies get only the
/// smallest tile, since each tile is another kernel.
const MAX_REGISTERS: usize = 128;
const PROMOTING_REGISTERS: usize = 64;
const NARROW_REGISTERS: usize = 32;
/// The registers that a thread needs besides its accumulator.
const OTHER_REGISTERS: usize = 120;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math) -> Vec<Offer> {
    let (wide, narrow) =
        (packed(problem, &Side::BOTH, math, WIDE), packed(problem, &Side::BOTH, math, NARROW));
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
    let has_interior = problem.patches.is_none() && !math.promotes() && access_bytes == [WIDE; 2];
    let tiling = TensorOpTiling { block, warp, stages, math, majors, access_bytes, has_interior };
    let max_registers = if access_bytes != [WIDE; 2] {
        NARROW_REGISTERS
    } else if math.promotes() {
        PROMOTING_REGISTERS
    } else {
        MAX_REGISTERS
    };
    let fits = tiling.shared_memory().1 <= device.shared_memory && warp.count() / LANES <= max_registers;
    fits.then(|| Offer { problem: problem.clone(), tiling: Tiling::TensorOp(tiling) })
}

pub(super) fn profile(problem: &Problem, machine: &Machine, tiling: &TensorOpTiling) -> Profile {
    let Machine { device, rates, fitted } = machine;
    let TensorOpTiling { block, warp, math, access_bytes, .. } = *tiling;
    let (passes, registers) = (math.passes() as f64, warp.count() / LANES);
    // A stage of any type takes the tensor cores as long as one of 16 bits.
    let tensor_cores = (block.count() * Math::F16.stage_depth()) as f64 / rates.mma;
    // Shared memory moves a line in a clock: one for each row of each warp, and one for each copy.
    let reads = (block / warp).count() * (warp.row() + warp.column());
    let writes = block.row() * WIDE / access_bytes[Side::A] + block.column() * WIDE / access_bytes[Side::B];
    let gathered = problem.patches.as_ref().map_or(0, |patches| block[patches.side]) as f64;
    let store_instructions =
        fitted.tensor_op_store_instructions + problem.gemm.epilogue.instructions() as f64;
    Profile {
        tile: block,
        depth: math.stage_depth(),
        resident: (device.shared_memory / tiling.shared_memory().1)
            .min(REGISTERS / (tiling.threads() * (registers + OTHER_REGISTERS)))
            .max(1),
        step_clocks: passes
            * fitted.tensor_op_step
            * (tensor_cores.max((reads + writes) as f64) + gathered * fitted.gathered_line),
        step_latency: passes
            * (fitted.tensor_op_latency + fitted.tensor_op_register_latency * registers as f64),
        step_bytes: Side::BOTH.map(|side| passes * (block[side] * LINE_BYTES) as f64),
        traffic: 1.0,
        item_clocks: fitted.tensor_op_item + block.count() as f64 * store_instructions / ISSUED_LANES,
        start_microseconds: fitted.tensor_op_start_microseconds,
        rare_kernels: [if device.sm == Some(90) { 1.0 } else { 0.0 }; 2],
        ..Profile::usual()
    }
}
