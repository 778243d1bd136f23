//! The tilings of the tensor-op loop.

use super::{Offer, Tiling as AnyTiling, cost::Profile, packed, rates::Rates};
use crate::{
    Device,
    problem::Problem,
    threadblock::{
        LINE_BYTES, Math,
        multistage::{Config, Tiling},
    },
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const fn tiling(rows: usize, columns: usize, warp_rows: usize, warp_columns: usize, stages: usize) -> Tiling {
    Tiling { block: MatrixCoord::new(rows, columns), warp: MatrixCoord::new(warp_rows, warp_columns), stages }
}

const TILINGS: [Tiling; 4] = [
    tiling(128, 256, 64, 64, 4),
    tiling(128, 128, 64, 64, 3),
    tiling(128, 64, 64, 32, 3),
    tiling(64, 64, 32, 32, 4),
];

/// A tiling gives up stages to fit a card, down to this many.
const MIN_STAGES: usize = 3;

/// The narrowest copy that `cp.async` makes, and the widest.
const NARROW: usize = 4;
const WIDE: usize = 16;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math) -> Vec<Offer> {
    let (wide, narrow) = (packed(problem, math, WIDE), packed(problem, math, NARROW));
    let packs = |problem: &Problem| problem.factors.iter().map(|factor| factor.packs.len()).sum::<usize>();
    let narrow = (packs(&narrow) < packs(&wide)).then_some(narrow);
    let variants = [wide].into_iter().chain(narrow);
    variants
        .flat_map(|problem| {
            TILINGS.into_iter().filter_map(move |tiling| offer(&problem, device, math, tiling))
        })
        .collect()
}

fn offer(problem: &Arc<Problem>, device: &Device, math: Math, tiling: Tiling) -> Option<Offer> {
    let (majors, extents) = (problem.majors(), problem.factor_extents());
    let access_bytes = [0, 1].map(|which| {
        if problem.factors[which]
            .matrices
            .alignment(majors[which], extents[which])
            .is_some_and(|bytes| bytes < WIDE)
        {
            NARROW
        } else {
            WIDE
        }
    });
    let tiling = Tiling {
        stages: (device.shared_memory / tiling.stage_bytes()).clamp(MIN_STAGES, tiling.stages),
        ..tiling
    };
    let sums = tiling.warp.count() / 32;
    // Planes keep two sets of sums. Narrow copies get only the smallest tile, since each is another kernel.
    let max_sums = if access_bytes != [WIDE; 2] {
        32
    } else if math == Math::Planes {
        64
    } else {
        128
    };
    if tiling.shared_bytes() > device.shared_memory || sums > max_sums {
        return None;
    }

    let passes = math.passes() as f64;
    let tensor = (tiling.block.count() * 64) as f64 / Rates::of(device).mma;
    // Shared memory moves 128 bytes a clock: a line for each row of each warp, and each copy's bytes.
    let reads = (tiling.block / tiling.warp).count() * (tiling.warp.row() + tiling.warp.column());
    let writes = tiling.block.row() * WIDE / access_bytes[0] + tiling.block.column() * WIDE / access_bytes[1];
    let profile = Profile {
        tile: tiling.block,
        depth: math.stage_depth(),
        blocks: 1,
        neighbours: 1,
        resident: (device.shared_memory / tiling.shared_bytes())
            .min(65_536 / (tiling.threads() * (sums + 120)))
            .max(1),
        step_clocks: passes * 1.12 * tensor.max((reads + writes) as f64),
        step_latency: passes * (520.0 + 6.0 * sums as f64),
        step_bytes: [0, 1].map(|which| passes * (tiling.block[which] * LINE_BYTES) as f64),
        step_work: 0.0,
        item_clocks: 2700.0
            + (tiling.block.count() * (80 + problem.gemm.epilogue.instructions())) as f64 / 128.0,
        hidden_clocks: 0.0,
        start_microseconds: 1.5,
        rare_kernels: [if device.sm == Some(90) { 1.0 } else { 0.0 }; 2],
        persistent: false,
    };
    Some(Offer {
        problem: problem.clone(),
        tiling: AnyTiling::TensorOp(Config { tiling, math, majors, access_bytes }),
        profile,
    })
}
