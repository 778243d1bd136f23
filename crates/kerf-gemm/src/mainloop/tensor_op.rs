//! The tensor-op main loop: `cp.async` through several stages, and `mma.sync` on each warp's tile.

use crate::{
    operand::{
        block_scales::BlockScales,
        source::{AsyncSource, AsyncSourceExpand},
    },
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    arch::{INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math, k_tile},
    pipeline::multistage::{Multistage, Stages, TileCopy},
    shared::{Allocator, StagedTile},
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator, Pair, Words},
        mma::{accumulate, load_operand, operand_fragment},
    },
};
use kerf_layout::{Fragment, MatrixCoord};

/// Everything that the main loop is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TensorOpTiling {
    pub block: MatrixCoord,
    pub warp: MatrixCoord,
    pub stages: usize,
    pub math: Math,
    pub majors: [Major; 2],
    /// The bytes in one copy of each operand: 4 or 16.
    pub access_bytes: [usize; 2],
    /// Whether steps that load from inside both operands get a loop of their own, with no masks.
    pub has_interior: bool,
}

/// A stage holds A's tile, and then B's.
pub fn stage_bytes(block: MatrixCoord) -> usize {
    (block.row() + block.column()) * LINE_BYTES
}

impl TensorOpTiling {
    pub fn threads(&self) -> usize {
        (self.block / self.warp).count() * LANES
    }

    /// The stages, and all the shared memory of a block.
    pub fn shared_memory(&self) -> (Stages, usize) {
        let mut allocator = Allocator::default();
        (Stages::reserve(&mut allocator, self.stages, stage_bytes(self.block)), allocator.bytes())
    }

    fn copy(&self, side: Side) -> TileCopy {
        let tile = StagedTile { rows: self.block[side], major: self.majors[side], math: self.math };
        let (threads, access_bytes) = (self.threads(), self.access_bytes[side]);
        TileCopy { tile, threads, access_bytes, is_interior: self.has_interior }
    }

    fn masked(&self) -> Self {
        Self { has_interior: false, ..*self }
    }

    fn offset_in_stage(&self, side: Side) -> usize {
        if side == Side::A { 0 } else { self.copy(Side::A).tile.bytes() }
    }
}

/// The product of A and B over the steps of `work`. On return no warp is using the stages.
#[cube]
pub fn multiply<Acc: Numeric, A: AsyncSource, B: AsyncSource>(
    a: &A,
    b: &B,
    scales: &Sequence<BlockScales>,
    pipeline: &Multistage,
    work: &Work,
    #[comptime] tiling: TensorOpTiling,
) -> Accumulator<Acc> {
    let mut accumulator = Accumulator::<Acc>::new(tiling.warp);
    for pass in 0..tiling.stages - 1 {
        copy_pass::<A>(a, pipeline, work, pass, Side::A, tiling.masked());
        copy_pass::<B>(b, pipeline, work, pass, Side::B, tiling.masked());
        pipeline.commit();
    }
    pipeline.wait_until_full();
    let mut fragments = Fragments::new(tiling);
    fragments.load(pipeline, 0usize, 0usize, tiling);

    let mut unmasked = 0usize;
    if tiling.has_interior {
        // A step refills the stage of a later one, which must be whole and part of this work.
        let end = work.place.origin + comptime![tiling.block];
        let whole = min(a.interior(end.row()), b.interior(end.column())) / tiling.math.stage_depth();
        let refilled = work.first_step + (tiling.stages - 1);
        unmasked = max(min(whole, work.first_step + work.steps), refilled) - refilled;
        for step in 0..unmasked {
            multiply_pass::<Acc, A, B>(a, b, pipeline, work, step, &mut fragments, &mut accumulator, tiling);
        }
    }
    let tiling = comptime![tiling.masked()];
    for step in unmasked..work.steps {
        if tiling.math.promotes() {
            let mut fresh = Accumulator::<Acc>::new(tiling.warp);
            for pass in step * tiling.math.passes()..(step + 1) * tiling.math.passes() {
                multiply_pass::<Acc, A, B>(a, b, pipeline, work, pass, &mut fragments, &mut fresh, tiling);
            }
            if comptime![scales.len() > 0] {
                // A warp's columns lie in one block.
                let (scales, origin) =
                    (&scales[0usize], work.place.origin + warp_origin(UNIT_POS_X as usize / LANES, tiling));
                let of_column =
                    Vector::<f32, Pair>::new(scales.of_column(origin.column(), work.first_step + step));
                #[unroll]
                for down in 0..comptime![tiling.warp.row() / ATOM.row()] {
                    let of_rows =
                        scales.of_rows(origin.row() + comptime![down * ATOM.row()], work.first_step + step);
                    fresh.scale_rows(down, Vector::<Acc, Pair>::cast_from(of_rows * of_column));
                }
            }
            accumulator.add(&fresh);
        } else {
            multiply_pass::<Acc, A, B>(a, b, pipeline, work, step, &mut fragments, &mut accumulator, tiling);
        }
    }
    pipeline.drain();
    accumulator
}

/// Adds the product of `pass` to `accumulator`, and refills the stage before it.
///
/// Fragments are loaded one instruction ahead, so `even` holds the first of this pass, and then of the next.
#[cube]
fn multiply_pass<Acc: Numeric, A: AsyncSource, B: AsyncSource>(
    a: &A,
    b: &B,
    pipeline: &Multistage,
    work: &Work,
    pass: usize,
    even: &mut Fragments,
    accumulator: &mut Accumulator<Acc>,
    #[comptime] tiling: TensorOpTiling,
) {
    let refill = pass + tiling.stages - 1;
    let mut odd = Fragments::new(tiling);

    odd.load(pipeline, pass, 1usize, tiling);
    copy_pass::<A>(a, pipeline, work, refill, Side::A, tiling);
    accumulate::<Acc>(accumulator, &even.a, &even.b, tiling.math);

    even.load(pipeline, pass, 2usize, tiling);
    copy_pass::<B>(b, pipeline, work, refill, Side::B, tiling);
    pipeline.commit();
    accumulate::<Acc>(accumulator, &odd.a, &odd.b, tiling.math);

    odd.load(pipeline, pass, 3usize, tiling);
    accumulate::<Acc>(accumulator, &even.a, &even.b, tiling.math);

    pipeline.wait_until_full();
    even.load(pipeline, pass + 1, 0usize, tiling);
    accumulate::<Acc>(accumulator, &odd.a, &odd.b, tiling.math);
}

const _: () = assert!(INSTRUCTIONS_PER_STAGE == 4, "`multiply_pass` is written out for four");

/// Starts the copy of one operand for `pass` of `work`. Past the last pass it copies zeros.
#[cube]
fn copy_pass<S: AsyncSource>(
    source: &S,
    pipeline: &Multistage,
    work: &Work,
    pass: usize,
    #[comptime] side: Side,
    #[comptime] tiling: TensorOpTiling,
) {
    let passes = tiling.math.passes();
    let k =
        k_tile(work.first_step + pass / passes, pass % passes, side, tiling.math) * tiling.math.stage_depth();
    source.copy(
        work.place.batch,
        MatrixCoord::new(work.place.origin[side.axis()], k),
        pass < work.steps * passes,
        pipeline.stage(pass) + tiling.offset_in_stage(side),
        tiling.copy(side),
    );
}

/// Where warp number `warp` lies in the block's tile.
#[cube]
pub fn warp_origin(warp: usize, #[comptime] tiling: TensorOpTiling) -> MatrixCoord {
    let across = tiling.block.column() / tiling.warp.column();
    MatrixCoord::new(warp / across, warp % across) * tiling.warp
}

/// What a warp multiplies in one instruction's depth.
#[derive(CubeType)]
struct Fragments {
    a: Fragment<u32, Words>,
    b: Fragment<u32, Words>,
}

#[cube]
impl Fragments {
    fn new(#[comptime] tiling: TensorOpTiling) -> Fragments {
        Fragments { a: operand_fragment(tiling.warp.row()), b: operand_fragment(tiling.warp.column()) }
    }

    fn load(
        &mut self,
        pipeline: &Multistage,
        pass: usize,
        #[comptime] instruction: usize,
        #[comptime] tiling: TensorOpTiling,
    ) {
        load_fragment(&mut self.a, pipeline.stage(pass), instruction, Side::A, tiling);
        load_fragment(&mut self.b, pipeline.stage(pass), instruction, Side::B, tiling);
    }
}

#[cube]
fn load_fragment(
    fragment: &mut Fragment<u32, Words>,
    stage: usize,
    #[comptime] instruction: usize,
    #[comptime] side: Side,
    #[comptime] tiling: TensorOpTiling,
) {
    let origin = warp_origin(UNIT_POS_X as usize / LANES, tiling);
    let address = stage + tiling.offset_in_stage(side);
    let rows = comptime![tiling.warp[side]];
    load_operand(fragment, address, origin[side.axis()], rows, instruction, side, tiling.copy(side).tile);
}
