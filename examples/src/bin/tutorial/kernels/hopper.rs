//! A GEMM in bf16 on `wgmma`, fed by TMA.

use super::tensor_cores::{Pair, store_atom};
use crate::problem::{Matrix, Problem};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{Math, ptx},
    global::{Mapped, MappedLaunch, MappedSpec, Matrices, MatrixBatch, Slabs},
    shared::SharedMemory,
    warpgroup::WarpgroupAccumulator,
};
use kerf_layout::{Coord, MatrixCoord, PitchLinearCoord, Swizzle};

// ANCHOR: memory
pub const ROWS: usize = 128;
pub const COLUMNS: usize = 256;
pub const DEPTH: usize = 64;
pub const STAGES: usize = 4;
/// A stage has 128 lines of A, and then four panels of B with 64 lines each.
pub const B_START: usize = ROWS * 128;
pub const PANEL_BYTES: usize = DEPTH * 128;
pub const STAGE_BYTES: usize = B_START + 4 * PANEL_BYTES;
/// After the stages come two barriers for each, of 8 bytes.
pub const FULL: usize = STAGES * STAGE_BYTES;
pub const EMPTY: usize = FULL + 8 * STAGES;
pub const CONSUMER_WARPS: usize = 8;
// ANCHOR_END: memory

// ANCHOR: map
/// Describes a row-major matrix to TMA, which will move boxes of `lines` x 64 elements and swizzle them.
pub fn mapped(matrix: &Matrix, lines: usize, is_written: bool) -> MappedLaunch {
    let (shape, matrices) = (matrix.layout.shape(), Matrices::new(&matrix.layout, 0));
    let one =
        MatrixBatch { matrices: &matrices, extent: MatrixCoord::new(shape[0], shape[1]), slabs: Slabs(&[]) };
    let spec = MappedSpec::new(one, Major::Row, MatrixCoord::new(lines, 64), Swizzle::B128);
    if is_written { spec.writable(&matrix.handle, 0) } else { spec.readable(&matrix.handle, 0) }
}

/// Starts to copy the box at `row` and `column` to the address `to`. Its bytes are counted at `barrier`.
#[cube]
pub fn copy(
    matrix: &Mapped,
    row: usize,
    column: usize,
    to: usize,
    barrier: usize,
    #[comptime] multicast: bool,
) {
    let (no_batch, at) = (Coord::<3>::new(0, 0, 0), PitchLinearCoord::new(column, row));
    ptx::tma_load(&matrix.map, no_batch, at, to, barrier, multicast);
}
// ANCHOR_END: map

// ANCHOR: produce
#[cube]
fn produce(a: &Mapped, b: &Mapped, top: usize, left: usize, steps: usize, memory: SharedMemory) {
    for step in 0..steps {
        let (slot, lap) = (step % STAGES, step / STAGES);
        let (stage, full) = (memory.at(slot * STAGE_BYTES), memory.at(FULL + 8 * slot));
        if lap > 0 {
            ptx::mbarrier_wait(memory.at(EMPTY + 8 * slot), (lap - 1) % 2);
        }
        ptx::mbarrier_expect(full, STAGE_BYTES);
        copy(a, top, step * DEPTH, stage, full, false);
        #[unroll]
        for panel in 0..4usize {
            copy(b, step * DEPTH, left + 64 * panel, stage + B_START + panel * PANEL_BYTES, full, false);
        }
    }
}
// ANCHOR_END: produce

// ANCHOR: consume
/// Tells `wgmma` where a tile starts, how far apart its panels and its groups of 8 lines are, and that it
/// is swizzled.
#[cube]
fn descriptor(address: usize) -> u64 {
    let rest = comptime![(PANEL_BYTES as u64 / 16) << 16 | (8 * 128 / 16) << 32 | 1 << 62];
    u64::cast_from((address & 0x3ffff) / 16) | rest
}

/// Starts this warpgroup's share of `stage`, which is step number `step` of a tile.
#[cube]
pub fn multiply(sums: &WarpgroupAccumulator, stage: usize, step: usize) {
    let own_rows = UNIT_POS_X as usize / 128 * 64;
    ptx::wgmma_fence();
    #[unroll]
    for depth in 0..DEPTH / 16 {
        // 16 further along K is 32 bytes along a line of A, and 16 lines down in B.
        let a = descriptor(stage + own_rows * 128 + depth * 32);
        let b = descriptor(stage + B_START + depth * 16 * 128);
        sums.multiply(a, b, step + depth, Math::Bf16, comptime![[Major::K, Major::MN]]);
    }
    ptx::wgmma_commit();
}

#[cube]
fn consume(sums: &WarpgroupAccumulator, steps: usize, memory: SharedMemory) {
    for step in 0..steps {
        let (slot, lap) = (step % STAGES, step / STAGES);
        ptx::mbarrier_wait(memory.at(FULL + 8 * slot), lap % 2);
        multiply(sums, memory.at(slot * STAGE_BYTES), step);
        ptx::wgmma_wait(1usize); // The step before this one is done.
        if step > 0 && UNIT_POS_X % 32 == 0 {
            ptx::mbarrier_arrive(memory.at(EMPTY + 8 * ((step - 1) % STAGES)));
        }
    }
    ptx::wgmma_wait(0usize);
}
// ANCHOR_END: consume

// ANCHOR: order
/// The row and column of tile number `number`. Tiles are walked down each column of a band of `band` rows.
#[cube]
pub fn tile_of(number: usize, rows: usize, columns: usize, band: usize) -> (usize, usize) {
    let (first_row, in_band) = (number / (band * columns) * band, number % (band * columns));
    let height = select(first_row + band <= rows, band, rows - first_row);
    (first_row + in_band % height, in_band / height)
}
// ANCHOR_END: order

// ANCHOR: kernel
#[cube(launch_unchecked)]
fn hopper(a: &Mapped, b: &Mapped, c: &mut [Pair], m: usize, n: usize, k: usize, band: usize) {
    let memory = SharedMemory::declare(EMPTY + 8 * STAGES);
    let sums = WarpgroupAccumulator::declare("sums", COLUMNS);
    if UNIT_POS_X == 0 {
        for slot in 0..STAGES {
            ptx::mbarrier_init(memory.at(FULL + 8 * slot), 1usize);
            ptx::mbarrier_init(memory.at(EMPTY + 8 * slot), CONSUMER_WARPS);
        }
        ptx::fence_for_tma();
    }
    sync_cube();

    let (row, column) =
        tile_of(CUBE_POS_X as usize, (m + ROWS - 1) / ROWS, (n + COLUMNS - 1) / COLUMNS, band);
    let (top, left, steps) = (row * ROWS, column * COLUMNS, (k + DEPTH - 1) / DEPTH);
    let warp = UNIT_POS_X as usize / 32;
    if warp < CONSUMER_WARPS {
        consume(&sums, steps, memory);
        #[unroll]
        for atom in 0..COLUMNS / 8 {
            store_atom(sums.atom::<f32>(atom), c, top + 16 * warp, left + 8 * atom, m, n);
        }
    } else if UNIT_POS_X % 32 == 0 {
        produce(a, b, top, left, steps, memory);
    }
}

pub fn launch(problem: &Problem, band: usize) {
    let Problem { client, sizes: [m, n, k], a, b, c, .. } = problem;
    let blocks = CubeCount::Static((m.div_ceil(ROWS) * n.div_ceil(COLUMNS)) as u32, 1, 1);
    let threads = CubeDim::new_1d(32 * (CONSUMER_WARPS as u32 + 1));
    let (a, b) = (mapped(a, ROWS, false), mapped(b, DEPTH, false));
    // SAFETY: TMA reads only inside A and B, and the kernel writes only within M and N.
    unsafe { hopper::launch_unchecked(client, blocks, threads, a, b, c.argument(), *m, *n, *k, band) }
}
// ANCHOR_END: kernel
