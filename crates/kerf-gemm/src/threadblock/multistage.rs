//! The tensor-op main loop. `cp.async` keeps all stages but one in flight while the warps multiply that one.

use super::{LINE_BYTES, Math, planes};
use crate::{
    launch::Global,
    problem::Major,
    ptx,
    schedule::Work,
    warp::{
        LANES,
        mma::{WarpTile, Words, factor_fragment, load_factor},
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
    /// The bytes in one copy of each factor: 4 or 16.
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
    let thread = ptx::fresh_thread_index();
    let source = PredicatedTileIterator::<T, Const<1>, L>::new(factor, extent, origin, thread, map);
    #[unroll]
    for access in 0..map.accesses() {
        let at = map.origin(thread) + map.displacement(access);
        let to = stage + staged_offset(at.strided(), at.contiguous() * size, config.majors[which]);
        ptx::copy_async::<Vector<T, Const<1>>>(to, source.source(access), source.valid(access) * size, bytes);
    }
}

/// Starts the copy of one factor for pass number `pass` of `work`. Past the last pass it copies nothing,
/// without the branch that would keep it from mingling with the multiplications.
#[cube]
fn copy_pass<T: Numeric, L: Layout<Axes = MatrixAxes>>(
    factor: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    pass: usize,
    shared: usize,
    #[comptime] which: usize,
    #[comptime] config: Config,
) {
    let passes = config.math.passes();
    let index = planes::stage_index(work.first_step + pass / passes, pass % passes, which, config.math);
    copy_factor::<T, L>(
        factor.matrix::<T, Const<1>, L>(work.place.batch),
        MatrixCoord::new(extent[which], select(pass < work.steps * passes, k, 0usize)),
        work.place.origin[which],
        index,
        stage_of(shared, pass, which, config.tiling),
        which,
        config,
    );
}

#[cube]
fn stage_of(shared: usize, pass: usize, #[comptime] which: usize, #[comptime] tiling: Tiling) -> usize {
    shared + pass % tiling.stages * tiling.stage_bytes() + which * tiling.block.row() * LINE_BYTES
}

/// What a warp multiplies in one instruction's depth.
#[derive(CubeType)]
struct Operands {
    a: Fragment<u32, Words>,
    b: Fragment<u32, Words>,
}

#[cube]
impl Operands {
    fn new(#[comptime] tiling: Tiling) -> Operands {
        Operands { a: factor_fragment(tiling.warp.row()), b: factor_fragment(tiling.warp.column()) }
    }

    fn load(&mut self, shared: usize, pass: usize, #[comptime] depth: usize, #[comptime] config: Config) {
        let origin = warp_origin(config.tiling);
        load_factor(
            &mut self.a,
            stage_of(shared, pass, 0usize, config.tiling),
            origin.row(),
            depth,
            0usize,
            config,
        );
        load_factor(
            &mut self.b,
            stage_of(shared, pass, 1usize, config.tiling),
            origin.column(),
            depth,
            1usize,
            config,
        );
    }
}

/// Adds the product of pass number `pass` to `sums`, and refills the stage before it.
///
/// Operands are loaded one instruction ahead, so `even` holds the first of this pass, and then of the next.
#[cube]
fn multiply_pass<T: Numeric, A: Numeric, LA: Layout<Axes = MatrixAxes>, LB: Layout<Axes = MatrixAxes>>(
    a: &Global,
    b: &Global,
    extent: MatrixCoord,
    k: usize,
    work: &Work,
    pass: usize,
    shared: usize,
    even: &mut Operands,
    sums: &mut WarpTile<A>,
    #[comptime] config: Config,
) {
    let refill = pass + config.tiling.stages - 1;
    let mut odd = Operands::new(config.tiling);

    odd.load(shared, pass, 1usize, config);
    copy_pass::<T, LA>(a, extent, k, work, refill, shared, 0usize, config);
    sums.accumulate(&even.a, &even.b, config.math);

    even.load(shared, pass, 2usize, config);
    copy_pass::<T, LB>(b, extent, k, work, refill, shared, 1usize, config);
    ptx::commit_copies();
    sums.accumulate(&odd.a, &odd.b, config.math);

    odd.load(shared, pass, 3usize, config);
    sums.accumulate(&even.a, &even.b, config.math);

    ptx::wait_for_copies(config.tiling.stages - 2);
    sync_cube();
    even.load(shared, pass + 1, 0usize, config);
    sums.accumulate(&odd.a, &odd.b, config.math);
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
        copy_pass::<T, LA>(a, extent, k, work, pass, shared, 0usize, config);
        copy_pass::<T, LB>(b, extent, k, work, pass, shared, 1usize, config);
        ptx::commit_copies();
    }
    ptx::wait_for_copies(config.tiling.stages - 2);
    sync_cube();
    let mut operands = Operands::new(config.tiling);
    operands.load(shared, 0usize, 0usize, config);
    for step in 0..work.steps {
        if config.math == Math::Planes {
            let mut fresh = WarpTile::<A>::new(config.tiling.warp);
            for pass in step * planes::PASSES..(step + 1) * planes::PASSES {
                multiply_pass::<T, A, LA, LB>(
                    a,
                    b,
                    extent,
                    k,
                    work,
                    pass,
                    shared,
                    &mut operands,
                    &mut fresh,
                    config,
                );
            }
            sums.add(&fresh);
        } else {
            multiply_pass::<T, A, LA, LB>(
                a,
                b,
                extent,
                k,
                work,
                step,
                shared,
                &mut operands,
                &mut sums,
                config,
            );
        }
    }
    ptx::wait_for_copies(0usize);
    sync_cube();
    sums
}
