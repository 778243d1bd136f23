//! The tensor-op main loop. `cp.async` keeps all stages but one in flight while the warps multiply that one.

use super::{LINE_BYTES, Math, planes};
use crate::{
    launch::Global,
    problem::Major,
    ptx,
    schedule::Work,
    warp::{
        LANES,
        mma::{DEPTHS, WarpTile, load_factor},
    },
};
use cubecl::prelude::*;
use kerf_layout::*;

/// The tiles of the block and of its warps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    pub block: MatrixCoord,
    pub warp: MatrixCoord,
    pub stages: usize,
}

impl Tiling {
    pub fn threads(&self) -> usize {
        (self.block / self.warp).count() * LANES
    }

    pub fn stage_bytes(&self) -> usize {
        (self.block.row() + self.block.column()) * LINE_BYTES
    }

    pub fn shared_bytes(&self) -> usize {
        self.stages * self.stage_bytes()
    }
}

/// Everything that the main loop is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Config {
    pub tiling: Tiling,
    pub math: Math,
    pub majors: [Major; 2],
    /// The bytes in one copy of each factor: 4, 8 or 16.
    pub access_bytes: [usize; 2],
}

/// Where `byte` of `line` lies in a stage. Lines that run along M or N are cut into swizzled panels.
#[cube]
pub fn staged_offset(line: usize, byte: usize, #[comptime] major: Major) -> usize {
    let swizzle = Swizzle::B128;
    if major == Major::Row {
        swizzle.offset(line, byte)
    } else {
        byte / LINE_BYTES * (64 * LINE_BYTES) + swizzle.offset(line, byte % LINE_BYTES)
    }
}

/// Where this thread's warp lies in the block's tile.
#[cube]
pub fn warp_origin(#[comptime] tiling: Tiling) -> MatrixCoord {
    let warp = UNIT_POS_X as usize / LANES;
    let across = tiling.block.column() / tiling.warp.column();
    MatrixCoord::new(warp / across, warp % across) * tiling.warp
}

/// Starts the copy of stage number `index` along K of one factor.
#[cube]
fn copy_factor<T: Numeric, L: Layout<Axes = MatrixAxes>>(
    factor: TensorRef<T, Const<1>, L>,
    extent: MatrixCoord,
    first_row: usize,
    index: usize,
    stage: usize,
    #[comptime] which: usize,
    #[comptime] config: Config,
) {
    let size = config.math.element_bytes();
    let bytes = config.access_bytes[which];
    let tile = comptime![L::to_pitch_linear(MatrixCoord::new(
        config.tiling.block[which],
        config.math.stage_depth()
    ))];
    let map = comptime![
        ThreadMap::stripmined(tile, config.tiling.threads(), bytes / size).expect("tilings divide evenly")
    ];
    let origin = MatrixCoord::new(first_row, index * config.math.stage_depth());
    let source =
        PredicatedTileIterator::<T, Const<1>, L>::new(factor, extent, origin, UNIT_POS_X as usize, map);
    #[unroll]
    for access in 0..map.accesses() {
        let at = map.origin(UNIT_POS_X as usize) + map.displacement(access);
        let to = stage + staged_offset(at.strided(), at.contiguous() * size, config.majors[which]);
        ptx::copy_async::<Vector<T, Const<1>>>(to, source.source(access), source.valid(access) * size, bytes);
    }
}

/// Starts the copies for pass number `pass` of `work`, if there is one.
#[cube]
fn copy_pass<T: Numeric, LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    a: &Global,
    b: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    pass: usize,
    shared: usize,
    #[comptime] config: Config,
) {
    let passes = config.math.passes();
    if pass < work.steps * passes {
        let stage = shared + pass % config.tiling.stages * config.tiling.stage_bytes();
        let step = work.first_step + pass / passes;
        let place = work.place;
        let a_index = planes::stage_index(step, pass % passes, 0usize, config.math);
        let b_index = planes::stage_index(step, pass % passes, 1usize, config.math);
        let b_stage = stage + config.tiling.block.row() * LINE_BYTES;
        copy_factor::<T, LA>(
            a.matrix::<T, Const<1>, LA>(place.batch),
            MatrixCoord::new(extent.row(), k),
            place.origin.row(),
            a_index,
            stage,
            0usize,
            config,
        );
        copy_factor::<T, LB>(
            b.matrix::<T, Const<1>, LB>(place.batch),
            MatrixCoord::new(extent.column(), k),
            place.origin.column(),
            b_index,
            b_stage,
            1usize,
            config,
        );
    }
    // An empty group keeps the count that `wait_for_copies` relies on.
    ptx::commit_copies();
}

/// Waits for pass number `pass`, refills the stage before it, and adds its product to `sums`.
#[cube]
fn multiply_pass<T: Numeric, A: Numeric, LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    a: &Global,
    b: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    pass: usize,
    shared: usize,
    sums: &mut WarpTile<A>,
    #[comptime] config: Config,
) {
    let tiling = config.tiling;
    let origin = warp_origin(tiling);
    let a_stage = shared + pass % tiling.stages * tiling.stage_bytes();
    let b_stage = a_stage + tiling.block.row() * LINE_BYTES;
    ptx::wait_for_copies(tiling.stages - 2);
    sync_cube();
    #[unroll]
    for depth in 0..DEPTHS {
        let a_fragment = load_factor(
            a_stage,
            origin.row(),
            tiling.warp.row(),
            depth,
            false,
            config.majors[0],
            config.math,
        );
        let b_fragment = load_factor(
            b_stage,
            origin.column(),
            tiling.warp.column(),
            depth,
            true,
            config.majors[1],
            config.math,
        );
        sums.accumulate(&a_fragment, &b_fragment, config.math);
        if depth == 0 {
            copy_pass::<T, LA, LB>(a, b, extent, k, work, pass + tiling.stages - 1, shared, config);
        }
    }
}

/// The product of A and B over the steps of `work`. On return no warp is using `shared`.
#[cube]
pub fn multiply<T: Numeric, A: Numeric, LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    a: &Global,
    b: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    shared: usize,
    #[comptime] config: Config,
) -> WarpTile<A> {
    let mut sums = WarpTile::<A>::new(config.tiling.warp);
    for pass in 0..config.tiling.stages - 1 {
        copy_pass::<T, LA, LB>(a, b, extent, k, work, pass, shared, config);
    }
    for step in 0..work.steps {
        if config.math == Math::Planes {
            let mut fresh = WarpTile::<A>::new(config.tiling.warp);
            for pass in step * planes::PASSES..(step + 1) * planes::PASSES {
                multiply_pass::<T, A, LA, LB>(a, b, extent, k, work, pass, shared, &mut fresh, config);
            }
            sums.add(&fresh);
        } else {
            multiply_pass::<T, A, LA, LB>(a, b, extent, k, work, step, shared, &mut sums, config);
        }
    }
    sync_cube();
    sums
}
