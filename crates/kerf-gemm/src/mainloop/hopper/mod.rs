//! The Hopper main loop. Producers fill a ring of stages by TMA, and each consumer multiplies 64 rows of them by `wgmma`.
//!
//! The tile's width is an argument. The few instructions of the loop are compiled once for each
//! width, and the rest of the kernel only once, so that a new tile size never means a new kernel.

mod consumer;
pub mod from_registers;

pub use consumer::{Accumulators, Consumer, ConsumerLaunch, Turn};

use crate::{
    operand::source::{TmaSource, TmaSourceExpand},
    problem::Problem,
    schedule::Work,
};
use consumer::{ConsumerExpand, MAX_FRESH_SUBTILES};
use cubecl::prelude::*;
use kerf_core::{
    Side,
    arch::{INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math, k_tile, limbs::LIMBS, ptx},
    pipeline::{
        ring::Ring,
        tma::{PRODUCERS, TmaPipeline},
    },
    shared::SharedMemory,
    warp::{accumulator::Pair, subtile::SUBTILE},
    warpgroup::{Descriptor, WarpgroupAccumulator},
};
use kerf_layout::MatrixCoord;

const MAX_SUBTILES: usize = 8;

/// The widths, in subtiles, that a kernel is compiled for. They take most of its compile time, so only the
/// few kernels with light epilogues get them all.
pub(crate) fn widths(problem: &Problem, math: Math, holds_a: bool, is_light: bool) -> Vec<usize> {
    // These take registers too.
    let holds_more = holds_a || problem.gemm.block_scales.is_some();
    let fits = |subtiles: usize| match math {
        _ if !math.promotes() => true,
        Math::Fp8(_) if !holds_more => subtiles <= MAX_SUBTILES / 2 || subtiles.is_multiple_of(2),
        _ => subtiles <= MAX_FRESH_SUBTILES - usize::from(holds_more),
    };
    let is_worth_it = |subtiles: usize| is_light || subtiles == 1 || subtiles.is_multiple_of(2);
    (1..=MAX_SUBTILES).filter(|&subtiles| fits(subtiles) && is_worth_it(subtiles)).collect()
}

/// Whether consumers split A into limbs.
pub fn splits_a(math: Math, holds_a: bool) -> bool {
    holds_a && math == Math::Bf16x3
}

/// The stages that one step along K takes.
pub fn passes(math: Math, holds_a: bool) -> usize {
    if splits_a(math, holds_a) { LIMBS } else { math.passes() }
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
            let fresh = comptime![if columns > accumulators.fresh.columns { columns / 2 } else { columns }];
            let narrowed = Accumulators {
                fresh: accumulators.fresh.narrowed(fresh),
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
            // This frees its registers for the epilogue before.
            accumulators.fresh.clear();
            for step in 0..turn.steps {
                let passes = turn.step(step, math.passes() + self.zero);
                if comptime![self.holds_a] {
                    from_registers::add_split_step(self, accumulators, pipeline, memory, ring, &passes);
                } else if comptime![accumulators.fresh.columns < accumulators.total.columns] {
                    self.add_step_in_halves(accumulators, pipeline, memory, ring, &passes);
                } else if comptime![self.scales.len() > 0] {
                    self.add_scaled_step(accumulators, pipeline, memory, ring, &passes);
                } else {
                    self.sum_stages(&accumulators.fresh, pipeline, memory, ring, &passes);
                    accumulators.total.add(&accumulators.fresh, 0usize);
                }
            }
        } else if comptime![self.holds_a] {
            from_registers::sum_in_tf32(self, &accumulators.fresh, pipeline, memory, ring, turn);
        } else {
            self.sum_stages(&accumulators.fresh, pipeline, memory, ring, turn);
        }
    }

    /// The step has one stage, whose B lies along K.
    fn add_step_in_halves(
        &self,
        accumulators: &Accumulators,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        ring: &mut Ring,
        step: &Turn,
    ) {
        let (stage, columns) = (pipeline.stage(memory, ring.slot), comptime![accumulators.fresh.columns]);
        let a = self.a.start(stage + step.first_row * LINE_BYTES);
        pipeline.wait_until_full(memory, &*ring);
        #[unroll]
        for half in 0..2usize {
            let b = self.b.start(stage + self.b_offset + comptime![half * columns * LINE_BYTES]);
            ptx::wgmma_fence();
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                let accumulate = if instruction == 0 { self.zero } else { 1usize.runtime() };
                accumulators.fresh.multiply(
                    self.a.at(a, instruction),
                    self.b.at(b, instruction),
                    accumulate,
                    comptime![self.math],
                    comptime![self.majors],
                );
            }
            ptx::wgmma_commit();
            if half == 1 {
                step.hand_over();
            }
            ptx::wgmma_wait(0usize);
            if half == 1 {
                pipeline.release(memory, ring.slot, true);
            }
            accumulators.total.add(&accumulators.fresh, comptime![half * columns]);
        }
        ring.advance(pipeline.stages);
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
        turn.hand_over();
        ptx::wgmma_wait(0usize);
        pipeline.release(memory, previous, true);
    }
}
