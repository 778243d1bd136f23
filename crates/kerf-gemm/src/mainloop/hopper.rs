//! The Hopper main loop. Producers fill a ring of stages by TMA, and each consumer multiplies 64 rows of them by `wgmma`.
//!
//! The tile's width is an argument. The few instructions of the loop are compiled once for each
//! width, and the rest of the kernel only once, so that a new tile size never means a new kernel.

use crate::{
    operand::{
        block_scales::BlockScales,
        source::{TmaSource, TmaSourceExpand},
    },
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    arch::{INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math, k_tile, ptx},
    pipeline::{
        ring::Ring,
        tma::{PRODUCERS, TmaPipeline},
    },
    shared::{NamedBarriers, SharedMemory, arrive_at},
    warp::{accumulator::Pair, subtile::SUBTILE},
    warpgroup::{Descriptor, WarpgroupAccumulator},
};
use kerf_layout::MatrixCoord;

/// The width of the widest tile, in subtiles. Promotion takes twice the registers.
fn max_subtiles(math: Math) -> usize {
    if math.promotes() { 5 } else { 8 }
}

/// The widths, in subtiles, that a kernel is compiled for. They take most of its compile time, so only the
/// few kernels with light epilogues get them all.
pub fn widths(math: Math, is_light: bool) -> Vec<usize> {
    (1..=max_subtiles(math)).filter(|subtiles| is_light || *subtiles == 1 || subtiles % 2 == 0).collect()
}

/// Loads the stages of `work` that are `producer`'s, for the block whose tile starts at `origin`.
#[cube]
pub fn produce<A: TmaSource, B: TmaSource>(
    a: &A,
    b: &B,
    pipeline: &TmaPipeline,
    memory: SharedMemory,
    producer: usize,
    ring: &mut Ring,
    work: &Work,
    origin: MatrixCoord,
    #[comptime] math: Math,
) {
    for pass in 0..work.steps * math.passes() {
        if ring.slot % PRODUCERS == producer {
            let step = work.first_step + pass / math.passes();
            let a_k = k_tile(step, pass % math.passes(), Side::A, math) * math.stage_depth();
            let b_k = k_tile(step, pass % math.passes(), Side::B, math) * math.stage_depth();
            let stage = pipeline.acquire(memory, &*ring);
            a.load(work.place.batch, MatrixCoord::new(origin.row(), a_k), &stage);
            b.load(work.place.batch, MatrixCoord::new(origin.column(), b_k), &stage);
        }
        ring.advance(pipeline.stages);
    }
}

/// What a consumer needs besides the pipeline.
#[derive(CubeType, CubeLaunch)]
pub struct Consumer {
    pub a: Descriptor,
    pub b: Descriptor,
    /// Where B starts in a stage. A comes first.
    pub b_offset: usize,
    /// The width of the tile, which is one of `widths`.
    pub subtiles: usize,
    pub scales: Sequence<BlockScales>,
    #[cube(comptime)]
    pub widths: Vec<usize>,
    #[cube(comptime)]
    pub math: Math,
    #[cube(comptime)]
    pub majors: [Major; 2],
}

/// `wgmma` writes `fresh`. A math that promotes adds that to `total` after each step. In any other, the two are one.
#[derive(CubeType)]
pub struct Accumulators {
    fresh: WarpgroupAccumulator,
    pub total: WarpgroupAccumulator,
}

#[cube]
impl Accumulators {
    pub fn declare(#[comptime] math: Math) -> Accumulators {
        let columns = comptime![max_subtiles(math) * SUBTILE.column()];
        let fresh = WarpgroupAccumulator::declare("fresh", columns);
        if math.promotes() {
            Accumulators { fresh, total: WarpgroupAccumulator::declare("total", columns) }
        } else {
            Accumulators { fresh, total: fresh }
        }
    }

    /// Call this before the first turn. If `wgmma`'s registers start undefined, CUDA 12's `ptxas` waits for each
    /// instruction before it issues the next.
    pub fn define(&self) {
        self.fresh.clear();
    }
}

/// One consumer's part in a work item.
#[derive(CubeType)]
pub struct Turn {
    /// Its 64 rows of the stage's A start here.
    pub first_row: usize,
    /// Where this warp's rows start in the product, and along K.
    pub origin: MatrixCoord,
    pub first_step: usize,
    pub steps: usize,
    /// Whether consumer `next` waits at `barriers`, to start as soon as this one has issued its last `wgmma`.
    pub hands_over: bool,
    pub next: usize,
    #[cube(comptime)]
    pub barriers: NamedBarriers,
}

#[cube]
impl Consumer {
    /// Consumes the stages of one turn, and leaves their product in `accumulators.total`.
    pub fn multiply(
        &self,
        accumulators: &Accumulators,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        turn: &Turn,
    ) {
        self.bisect_width(accumulators, pipeline, memory, ring, turn, comptime![self.widths.clone()]);
    }

    /// The width is one of `widths`.
    fn bisect_width(
        &self,
        accumulators: &Accumulators,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        turn: &Turn,
        #[comptime] widths: Vec<usize>,
    ) {
        let half = comptime![widths.len() / 2];
        if half == 0 {
            let columns = comptime![widths[0] * SUBTILE.column()];
            let narrowed = Accumulators {
                fresh: accumulators.fresh.narrowed(columns),
                total: accumulators.total.narrowed(columns),
            };
            self.multiply_at_width(&narrowed, pipeline, memory, ring, turn);
        } else if self.subtiles < comptime![widths[half]] {
            self.bisect_width(accumulators, pipeline, memory, ring, turn, comptime![widths[..half].to_vec()]);
        } else {
            self.bisect_width(accumulators, pipeline, memory, ring, turn, comptime![widths[half..].to_vec()]);
        }
    }

    fn multiply_at_width(
        &self,
        accumulators: &Accumulators,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        turn: &Turn,
    ) {
        let math = comptime![self.math];
        if math.promotes() {
            accumulators.total.clear();
            for step in 0..turn.steps {
                let passes = Turn {
                    first_row: turn.first_row,
                    origin: turn.origin,
                    first_step: turn.first_step + step,
                    steps: math.passes().runtime(),
                    hands_over: turn.hands_over && step + 1 == turn.steps,
                    next: turn.next,
                    barriers: comptime![turn.barriers],
                };
                if comptime![self.scales.len() > 0] {
                    self.add_scaled_step(accumulators, pipeline, memory, ring, &passes);
                } else {
                    self.sum_stages(&accumulators.fresh, pipeline, memory, ring, &passes);
                    accumulators.total.add(&accumulators.fresh);
                }
            }
        } else {
            self.sum_stages(&accumulators.fresh, pipeline, memory, ring, turn);
        }
    }

    /// The scales load while the tensor cores multiply. A subtile's columns lie in one block.
    fn add_scaled_step(
        &self,
        accumulators: &Accumulators,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        step: &Turn,
    ) {
        let (scales, subtiles) =
            (&self.scales[0usize], comptime![accumulators.fresh.columns / SUBTILE.column()]);
        let (of_rows, mut of_columns) =
            (scales.of_rows(step.origin.row(), step.first_step), Sequence::<f32>::new());
        #[unroll]
        for subtile in 0..subtiles {
            of_columns.push(
                scales
                    .of_column(step.origin.column() + comptime![subtile * SUBTILE.column()], step.first_step),
            );
        }
        self.sum_stages(&accumulators.fresh, pipeline, memory, ring, step);
        #[unroll]
        for subtile in 0..subtiles {
            accumulators.total.add_scaled(
                &accumulators.fresh,
                subtile,
                of_rows * Vector::<f32, Pair>::new(of_columns[subtile]),
            );
        }
    }

    /// Overwrites `accumulator` with the sum of one stage's product for each step of `turn`. A stage's instructions
    /// are always queued behind the last one's, so a stage is released an iteration late.
    fn sum_stages(
        &self,
        accumulator: &WarpgroupAccumulator,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        turn: &Turn,
    ) {
        let a_start = self.a.start(memory.at(pipeline.first_stage) + turn.first_row * LINE_BYTES);
        let b_start = self.b.start(memory.at(pipeline.first_stage) + self.b_offset);
        let mut previous = 0usize;
        let mut done = 0usize;
        loop {
            let stage = (ring.slot * Descriptor::distance(pipeline.stage_bytes)) as u32;
            pipeline.wait_until_full(memory, &*ring);
            ptx::wgmma_fence();
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                let a = self.a.at(a_start + stage, instruction);
                let b = self.b.at(b_start + stage, instruction);
                let accumulate = if instruction == 0 { done } else { 1usize.runtime() };
                accumulator.multiply(a, b, accumulate, comptime![self.math], comptime![self.majors]);
            }
            ptx::wgmma_commit();

            ptx::wgmma_wait(1usize);
            pipeline.release(memory, previous, done > 0);
            previous = ring.slot;
            ring.advance(pipeline.stages);
            done += 1;
            if done == turn.steps {
                break;
            }
        }
        if turn.hands_over {
            arrive_at(comptime![turn.barriers], turn.next);
        }
        ptx::wgmma_wait(0usize);
        pipeline.release(memory, previous, true);
    }
}
