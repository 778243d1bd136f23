//! The tilings of the Hopper loop.

use super::{
    Form, Forms,
    coefficients::Coefficients,
    cost::{Assignment, Profile, softly_longer},
    offer::{Offer, Tiling, has_whole_stages, packed},
    rates::Machine,
};
use crate::{
    kernel::{
        hopper::{BlockMemory, HopperTiling, Pairing},
        roles::GPCS,
    },
    mainloop::hopper::{from_registers::STAGES_OF_A, passes, splits_a, widths},
    problem::{Patches, Problem},
    store::staged::routes::{MAX_LOOKAHEAD, Routes},
};
use kerf_core::{
    Device, Major, Side,
    arch::{LINE_BYTES, Math},
    global::WIDEST_ACCESS,
    pipeline::{
        boxes::{Boxes, can_stack},
        tma::MAX_STAGES,
    },
    shared::StagedTile,
    warp::{LANES, subtile::SUBTILE},
    warpgroup::{self, exchange},
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// The fewest stages that work, and the most that the epilogue's inputs must leave.
const MIN_STAGES: usize = 3;
const ENOUGH_STAGES: usize = 5;
/// The inputs get this many slots even if that costs a stage.
const MIN_LOOKAHEAD: usize = 2;

const PAIRINGS: [Pairing; 4] =
    [Pairing::None, Pairing::Multicast(Side::B), Pairing::Multicast(Side::A), Pairing::AlongK];
/// A model may well need the kernel of a swapped product, though less surely than the usual one.
const SWAPPED_RARITY: f64 = 0.25;

/// The clocks in which the tensor cores multiply a stage's 64 rows by one column.
pub(super) const COLUMN_CLOCKS: f64 = 2.0;
/// The clocks from a stage's last instruction to the first of the next, if nothing is queued between them.
const PROMOTION_CLOCKS: f64 = 200.0;
/// The clocks in which a consumer splits its rows of a step into limbs.
const SPLIT_CLOCKS: f64 = 1000.0;
/// A lane's elements of a subtile.
pub(super) const LANE_ELEMENTS: f64 = (SUBTILE.row() * SUBTILE.column() / LANES) as f64;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, math: Math, forms: Forms) -> Vec<Offer> {
    // TMA would fill a group's last stage with the next group's channels.
    let can_gather = |patches: &Patches| patches.im2col().is_some() && problem.batch[0] == 1;
    if device.sm != Some(90) || !has_whole_stages(problem, math) || !problem.patches.iter().all(can_gather) {
        return Vec::new();
    }
    if can_hold_a(problem, math) {
        return tilings(&packed(problem, &[Side::B], math, WIDEST_ACCESS), device, math, true, forms);
    }
    let problem = packed(problem, &Side::BOTH, math, WIDEST_ACCESS);
    // Only the width comes in fine steps, so a tall tile is a wide one of the transposed product.
    let may_swap = forms.any(|form| matches!(form, Form::Hopper { is_swapped: true, .. }));
    let swapped = may_swap.then(|| problem.swapped()).flatten().map(Arc::new);
    [problem]
        .into_iter()
        .chain(swapped)
        .flat_map(|problem| tilings(&problem, device, math, false, forms))
        .collect()
}

/// Whether A would need a packed copy, and TMA can instead bring it to the consumers in whole lines.
fn can_hold_a(problem: &Problem, math: Math) -> bool {
    let (a, major) = (problem.operand(Side::A), problem.majors()[Side::A]);
    let needs_a_copy = math == Math::Bf16x3 || (math == Math::Tf32 && major == Major::MN);
    let has_whole_panels = major == Major::K || problem.m >= 2 * warpgroup::ROWS;
    needs_a_copy && has_whole_panels && problem.patches.is_none() && a.matrices.is_wide(major, a.extent)
}

fn tilings(problem: &Arc<Problem>, device: &Device, math: Math, holds_a: bool, forms: Forms) -> Vec<Offer> {
    let (routes, math) = (Arc::new(Routes::new(problem)), problem.fp8().unwrap_or(math));
    if problem.is_swapped && !routes.is_light {
        return Vec::new();
    }
    let mut widths = widths(problem, math, holds_a, routes.is_light);
    if problem.patches_of(Side::B).is_some() {
        widths.retain(|subtiles| (subtiles * SUBTILE.column()).is_multiple_of(math.stage_depth()));
    }
    widths.truncate(widths.partition_point(|subtiles| subtiles * SUBTILE.column() < problem.n) + 1);
    let mut offers = Vec::new();
    for rows in [2 * warpgroup::ROWS, warpgroup::ROWS] {
        for &subtiles in &widths {
            let block = MatrixCoord::new(rows, subtiles * SUBTILE.column());
            let grid = problem.extent().div_ceil(block);
            let suits = |pairing: &Pairing| match *pairing {
                Pairing::None => true,
                _ if device.multiprocessors == 1 => false,
                // Two blocks can share an operand if they take different tiles of the other.
                Pairing::Multicast(side) => grid[side.other()] > 1,
                // The last stage may lie past K, where only a matrix reads as zeros.
                Pairing::AlongK => {
                    device.has_async_stores
                        && problem.patches.is_none()
                        && problem.gemm.block_scales.is_none()
                        && problem.k > math.stage_depth()
                        && subtiles <= exchange::MAX_SUBTILES
                        && 2 * grid.count() <= device.multiprocessors
                }
            };
            let is_listed = |&pairing: &Pairing| {
                forms.has(Form::Hopper { is_swapped: problem.is_swapped, block, pairing })
            };
            for pairing in PAIRINGS.into_iter().filter(is_listed).filter(suits) {
                let tiling = fit(problem, device, &routes, math, holds_a, block, pairing);
                let tiling = tiling.map(|tiling| Tiling::Hopper(Arc::new(tiling)));
                offers.extend(tiling.map(|tiling| Offer { problem: problem.clone(), tiling }));
            }
        }
    }
    offers
}

/// Divides shared memory between the pipeline's stages and the epilogue's inputs.
fn fit(
    problem: &Problem,
    device: &Device,
    routes: &Arc<Routes>,
    math: Math,
    holds_a: bool,
    block: MatrixCoord,
    pairing: Pairing,
) -> Option<HopperTiling> {
    let majors = problem.majors();
    let in_panels = majors[Side::B] == Major::MN
        && block.column() > SUBTILE.column()
        && !can_stack(problem.operand(Side::B), SUBTILE.column());
    let staged = MatrixCoord::new(
        block.row(),
        block.column().next_multiple_of(if in_panels { math.stage_depth() } else { 1 }),
    );
    let stage_bytes = (staged.row() + staged.column()) * LINE_BYTES;
    let exchanged = if pairing == Pairing::AlongK { block } else { MatrixCoord::new(0, 0) };
    let stages_with = |lookahead| {
        let taken = BlockMemory::new(routes, lookahead, exchanged, 0, stage_bytes).bytes;
        (device.shared_memory.saturating_sub(taken) / stage_bytes).min(MAX_STAGES)
    };
    // Inputs look as far ahead as they can, but may only take stages that the main loop does not miss.
    let subtiles = (block.column() / SUBTILE.column()).min(MAX_LOOKAHEAD);
    let needed = stages_with(subtiles.min(MIN_LOOKAHEAD)).min(ENOUGH_STAGES);
    let lookahead = (1..=subtiles).rev().find(|&lookahead| stages_with(lookahead) >= needed)?;
    let stages = Some(stages_with(lookahead)).filter(|&stages| stages >= MIN_STAGES)?;

    let boxes = Side::BOTH.map(|side| {
        let is_split = side == Side::A && splits_a(math, holds_a);
        let tile = StagedTile {
            rows: staged[side],
            major: majors[side],
            math: if is_split { Math::Tf32 } else { math },
        };
        let (mut operand, mut step) = (problem.operand(side), block[side]);
        if problem.patches_of(side).is_some() {
            // Their panels are as wide as a stage is deep, and are never stacked.
            let rows = problem.extent()[side].next_multiple_of(math.stage_depth());
            (operand.extent, step) = (MatrixCoord::new(rows, problem.stored_k(side)), 1);
        }
        let boxes = Boxes::new(operand, tile, step, pairing == Pairing::Multicast(side));
        if is_split { boxes.unrounded() } else { boxes }
    });
    let memory = BlockMemory::new(routes, lookahead, exchanged, stages, stage_bytes);
    Some(HopperTiling {
        math,
        majors,
        holds_a,
        block,
        staged,
        pairing,
        overlap: overlap(problem, math, majors, block * pairing.cluster()),
        boxes,
        stages,
        routes: routes.clone(),
        lookahead,
        memory,
    })
}

/// TMA is slower to clear rows past an edge than to load them, so the last `tile` moves back by about what it overhangs.
fn overlap(problem: &Problem, math: Math, majors: [Major; 2], tile: MatrixCoord) -> MatrixCoord {
    let [rows, columns] = Side::BOTH.map(|side| {
        let (extent, is_plain) =
            (problem.extent()[side], problem.patches.is_none() && problem.unfolded.is_none());
        // It must still start on a whole panel of its operand, and on a whole subtile of the output.
        let unit = if majors[side] == Major::MN { math.stage_depth() } else { SUBTILE[side] };
        let overhang = extent.next_multiple_of(tile[side]) - extent;
        if is_plain && extent > tile[side] { overhang / unit * unit } else { 0 }
    });
    MatrixCoord::new(rows, columns)
}

/// The rows of an operand that a stage holds.
fn staged_rows(problem: &Problem, tiling: &HopperTiling, side: Side) -> f64 {
    tiling.staged[side].min(problem.extent()[side]) as f64
}

/// The lines of the L2 that one block asks for, to fill its share of a stage of an operand.
fn lines(problem: &Problem, tiling: &HopperTiling, side: Side, fitted: &Coefficients) -> f64 {
    let (matrices, major) = (&problem.operands[side].matrices, tiling.majors[side]);
    let pitch = major.along_and_across(matrices.strides).1 * matrices.dtype.size();
    let misalignment =
        if pitch > LINE_BYTES && !pitch.is_multiple_of(LINE_BYTES) { fitted.misalignment } else { 0.0 };
    // An odd width takes its lines in halves, or starts in the middle of them.
    let (width, depth) = (tiling.block[side], tiling.math.stage_depth());
    let halves = if major == Major::MN && width > depth && !width.is_multiple_of(depth) { 2.0 } else { 1.0 };
    (1.0 + misalignment) * halves * staged_rows(problem, tiling, side) / tiling.cluster()[side.other()] as f64
}

/// The clocks that a stage takes on the busiest of the tensor cores, shared memory and TMA.
fn stage_clocks(problem: &Problem, tiling: &HopperTiling, fitted: &Coefficients) -> f64 {
    let both = |cost: &dyn Fn(Side) -> f64| cost(Side::A) + cost(Side::B);
    let (consumers, width) = (tiling.consumers() as f64, tiling.block.column() as f64);
    // After each stage of FP8 a consumer waits and adds, and only the other one can keep the tensor cores busy.
    let alone = if problem.dtype().is_fp8() { (COLUMN_CLOCKS + 0.5) * width + PROMOTION_CLOCKS } else { 0.0 };
    let tensor_cores = (consumers * COLUMN_CLOCKS * width + fitted.wgmma_overhead).max(alone);
    let shared_memory = consumers * (warpgroup::ROWS as f64 + width)
        + fitted.shared_write * both(&|side| staged_rows(problem, tiling, side));
    let tma = both(&|side| {
        let (extent, block) = (problem.extent()[side], tiling.block[side]);
        let overhang =
            extent.next_multiple_of(block * tiling.cluster()[side]) - extent - tiling.overlap[side];
        let cleared = if extent < block { 0 } else { overhang.min(block) };
        fitted.tma_box * tiling.boxes[side].count() as f64
            + fitted.tma_line * lines(problem, tiling, side, fitted)
            + fitted.tma_cleared_row * cleared as f64
    });
    softly_longer(softly_longer(tensor_cores, shared_memory), tma)
}

fn epilogue_clocks(problem: &Problem, tiling: &HopperTiling, fitted: &Coefficients) -> f64 {
    let copied_out = tiling.routes.sinks.iter().filter(|sink| sink.map.is_none()).count();
    let instructions = problem.gemm.epilogue.instructions() as f64
        + fitted.mapped_output_instructions * tiling.routes.sinks.len() as f64
        + fitted.copied_output_instructions * copied_out as f64;
    let subtile = if tiling.routes.is_light { fitted.light_subtile } else { fitted.heavy_subtile };
    let subtiles = (tiling.block.column() / SUBTILE.column()) as f64;
    let elements = tiling.block.clamp(MatrixCoord::new(0, 0), problem.extent()).count();
    let bytes = elements * problem.outputs.iter().map(|output| output.dtype.size()).sum::<usize>();
    let rate = if problem.is_swapped { fitted.swapped_store_rate } else { fitted.hopper_store_rate };
    let exchange = match tiling.pairing {
        Pairing::AlongK => {
            fitted.exchange_start + fitted.exchange_subtile * subtiles * tiling.consumers() as f64
        }
        _ => 0.0,
    };
    exchange
        + softly_longer(
            subtiles * (subtile + tiling.consumers() as f64 * LANE_ELEMENTS * instructions),
            (bytes / tiling.pairing.blocks_along_k()) as f64 / rate,
        )
}

pub(super) fn profile(problem: &Problem, machine: &Machine, tiling: &HopperTiling) -> Profile {
    let Machine { device, fitted, .. } = machine;
    let (block, cluster, passes) =
        (tiling.block, tiling.cluster(), passes(tiling.math, tiling.holds_a) as f64);
    let splits = splits_a(tiling.math, tiling.holds_a);
    let loads = [if splits { STAGES_OF_A as f64 } else { passes }, passes];
    let own_work = (tiling.math.passes() * block.column()) as f64 * COLUMN_CLOCKS;
    let step_work = tiling.consumers() as f64 * own_work;
    let is_light = tiling.routes.is_light;
    let hidden = if is_light { fitted.light_hidden } else { fitted.heavy_hidden };
    let (start_microseconds, shortest_step, refill) = match tiling.pairing {
        Pairing::None | Pairing::AlongK => {
            (fitted.hopper_start_microseconds, fitted.hopper_shortest_step, fitted.hopper_refill)
        }
        Pairing::Multicast(_) => {
            (fitted.multicast_start_microseconds, fitted.multicast_shortest_step, fitted.multicast_refill)
        }
    };
    let step_clocks = if splits {
        // Only the other consumer can keep the tensor cores busy while one splits.
        softly_longer(step_work, own_work + SPLIT_CLOCKS + PROMOTION_CLOCKS)
    } else {
        passes * stage_clocks(problem, tiling, fitted)
    };
    let item_clocks = fitted.hopper_item + epilogue_clocks(problem, tiling, fitted);
    let tile_clocks = problem.k.div_ceil(tiling.math.stage_depth()) as f64 * step_clocks;
    Profile {
        tile: block * cluster,
        depth: tiling.math.stage_depth() * tiling.pairing.blocks_along_k(),
        steps: None,
        blocks: tiling.pairing.blocks(),
        resident: 1,
        neighbours: (device.multiprocessors / GPCS / tiling.pairing.blocks()).max(1),
        step_clocks,
        step_latency: passes * (refill / (tiling.stages - 1) as f64).max(shortest_step),
        step_bytes: Side::BOTH
            .map(|side| loads[side] * lines(problem, tiling, side, fitted) * LINE_BYTES as f64),
        traffic: 1.0,
        step_work,
        item_clocks,
        hidden_clocks: if tiling.consumers() == 1 {
            hidden * tile_clocks.clamp(item_clocks / 2.0, item_clocks)
        } else {
            0.0
        },
        start_microseconds,
        // Each heavy epilogue has a kernel of its own for the sum of split tiles.
        rare_kernels: match (problem.is_swapped, is_light) {
            (true, _) => [SWAPPED_RARITY, 1.0],
            (false, true) => [0.0; 2],
            (false, false) => [0.0, 1.0],
        },
        assignment: if tiling.pairing == Pairing::AlongK {
            Assignment::OneItem
        } else {
            Assignment::Persistent
        },
    }
}
