//! The Hopper loop for an A of f32 that `wgmma` cannot read as it lies. Consumers take it through their registers, so it
//! needs no packed copy.
//!
//! In TF32 that transposes it. For limbs, a step has three stages:
//!
//! | Stage | Of A | Of B | Which meets A's |
//! |--:|---|---|---|
//! | 0 | 32 along K, as f32 | the low limb | high |
//! | 1 | the next 32 | the middle one | middle and high |
//! | 2 | nothing | the high one | low, middle and high |

use super::consumer::{Accumulators, Consumer, Turn};
use crate::{
    operand::source::{TmaSource, TmaSourceExpand},
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{
        INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math,
        limbs::{LIMBS, split},
        ptx,
    },
    pipeline::{
        ring::Ring,
        tma::{PRODUCERS, TmaPipeline},
    },
    shared::{SharedMemory, StagedTile, staged_offset},
    warp::{
        LANES,
        accumulator::{ATOM, Pair, QUAD, Words},
    },
    warpgroup::{self, WarpgroupAccumulator},
};
use kerf_layout::{AlignedArray, Fragment, MatrixCoord, PitchLinearCoord};

/// The stages of a step that have a part of A.
pub const STAGES_OF_A: usize = 2;
const OCTET: usize = 8;
const F32_BYTES: usize = size_of::<f32>();

/// Like [`super::produce`], for limbs. A's part of a stage has `a_bytes`.
#[cube]
pub fn produce<A: TmaSource, B: TmaSource>(
    a: &A,
    b: &B,
    a_bytes: usize,
    pipeline: &TmaPipeline,
    memory: SharedMemory,
    producer: usize,
    ring: &mut Ring,
    work: &Work,
    origin: MatrixCoord,
) {
    let depth = comptime![Math::Bf16x3.stage_depth()];
    for number in work.first_step * LIMBS..(work.first_step + work.steps) * LIMBS {
        if ring.slot % PRODUCERS == producer {
            let (step, pass) = (number / LIMBS, number % LIMBS);
            let stage = pipeline.wait_until_empty(memory, &*ring);
            ptx::mbarrier_expect(
                stage.full,
                pipeline.loaded_bytes - select(pass < STAGES_OF_A, 0usize, a_bytes),
            );
            if pass < STAGES_OF_A {
                a.load(
                    work.place.batch,
                    MatrixCoord::new(origin.row(), step * depth + pass * (depth / STAGES_OF_A)),
                    &stage,
                );
            }
            b.load(
                work.place.batch,
                MatrixCoord::new(origin.column(), (step * LIMBS + LIMBS - 1 - pass) * depth),
                &stage,
            );
        }
        ring.advance(pipeline.stages);
    }
}

/// The first of this lane's two rows in a stage. It is found anew, so that no address waits in a register during an epilogue.
#[cube]
fn own_row(turn: &Turn) -> usize {
    let thread = ptx::fresh_thread_index() % warpgroup::THREADS;
    turn.first_row + thread / LANES * ATOM.row() + thread % LANES / QUAD
}

/// Where `stage` has element `k` of an `octet` along K, in this lane's upper (0) or lower (1) row.
///
/// The octet comes last, so that the compiler keeps only a few addresses in registers.
#[cube]
fn address(
    stage: usize,
    upper_row: usize,
    #[comptime] half: usize,
    #[comptime] octet: usize,
    k: usize,
    #[comptime] major: Major,
) -> usize {
    let row = upper_row + half * (ATOM.row() / 2);
    let tile = comptime![StagedTile { rows: warpgroup::ROWS, major, math: Math::Tf32 }];
    if major == Major::K {
        (stage + staged_offset(tile, row, k * F32_BYTES)) ^ (octet * OCTET * F32_BYTES)
    } else {
        stage + staged_offset(tile, k, row * F32_BYTES) + octet * OCTET * LINE_BYTES
    }
}

/// Overwrites `sums` with the product of the stages of `turn`. Each instruction's A is loaded while the one before it runs.
#[cube]
pub fn sum_in_tf32(
    consumer: &Consumer,
    sums: &WarpgroupAccumulator,
    pipeline: &TmaPipeline,
    memory: SharedMemory,
    ring: &mut Ring,
    turn: &Turn,
) {
    let upper_row = own_row(turn);
    let mut previous = 0usize;
    let mut done = 0usize;
    loop {
        let stage = pipeline.stage(memory, ring.slot);
        let b = consumer.b.start(stage + consumer.b_offset);
        pipeline.wait_until_full(memory, &*ring);
        #[unroll]
        for instruction in 0..INSTRUCTIONS_PER_STAGE {
            let mut words = AlignedArray::<u32, Words>::empty();
            #[unroll]
            for word in 0..4usize {
                let k = word / 2 * QUAD + UNIT_POS_X as usize % QUAD;
                words.insert(
                    word,
                    ptx::load_shared::<u32>(address(stage, upper_row, word % 2, instruction, k, Major::MN)),
                );
            }
            let (a, accumulate) = (operand(words), if instruction == 0 { done } else { 1usize.runtime() });
            ptx::wgmma_fence();
            sums.multiply_from_registers(&a, consumer.b.at(b, instruction), accumulate, Math::Tf32, Major::K);
            ptx::wgmma_commit();
            ptx::wgmma_wait(1usize);
            if instruction == 0 {
                pipeline.release(memory, previous, done > 0);
            }
        }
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

/// Adds the next step's six products of limbs to the total.
#[cube]
pub fn add_split_step(
    consumer: &Consumer,
    accumulators: &Accumulators,
    pipeline: &TmaPipeline,
    memory: SharedMemory,
    ring: &mut Ring,
    step: &Turn,
) {
    let (a_major, b_major) = comptime![(consumer.majors[0], consumer.majors[1])];
    let upper_row = own_row(step);
    let mut slots = Sequence::<usize>::new();
    // For each instruction, each limb.
    let mut a = Sequence::<Fragment<u32, Words>>::new();
    #[unroll]
    for pass in 0..LIMBS {
        pipeline.wait_until_full(memory, &*ring);
        slots.push(ptx::loaded::<usize>(ring.slot));
        ring.advance(pipeline.stages);
        #[unroll]
        for instruction in
            0..comptime![if pass < STAGES_OF_A { INSTRUCTIONS_PER_STAGE / STAGES_OF_A } else { 0 }]
        {
            let stage = pipeline.stage(memory, slots[pass]);
            let mut words = Sequence::<u32>::new();
            #[unroll]
            for word in 0..4usize {
                let limbs =
                    split::<Pair>(load_pair(stage, upper_row, word % 2, 2 * instruction + word / 2, a_major));
                #[unroll]
                for limb in 0..LIMBS {
                    words.push(u32::reinterpret(limbs[limb]));
                }
            }
            #[unroll]
            for limb in 0..LIMBS {
                let mut own = AlignedArray::<u32, Words>::empty();
                #[unroll]
                for word in 0..4usize {
                    own.insert(word, words[word * LIMBS + limb]);
                }
                a.push(operand(own));
            }
        }
    }

    ptx::wgmma_fence();
    #[unroll]
    for pass in 0..LIMBS {
        let b = consumer.b.start(pipeline.stage(memory, slots[pass]) + consumer.b_offset);
        #[unroll]
        for index in 0..(pass + 1) * INSTRUCTIONS_PER_STAGE {
            let (limb, instruction) =
                comptime![(pass - index / INSTRUCTIONS_PER_STAGE, index % INSTRUCTIONS_PER_STAGE)];
            let accumulate = if comptime![pass + index == 0] { consumer.zero } else { 1usize.runtime() };
            accumulators.fresh.multiply_from_registers(
                &a[instruction * LIMBS + limb],
                consumer.b.at(b, instruction),
                accumulate,
                Math::Bf16x3,
                b_major,
            );
        }
        ptx::wgmma_commit();
    }
    step.hand_over();
    #[unroll]
    for pass in 0..LIMBS {
        ptx::wgmma_wait(comptime![LIMBS - 1 - pass]);
        pipeline.release(memory, slots[pass], true);
    }
    accumulators.total.add(&accumulators.fresh, 0usize);
}

/// This lane's two elements of an `octet` of one of its rows.
#[cube]
fn load_pair(
    stage: usize,
    upper_row: usize,
    #[comptime] half: usize,
    #[comptime] octet: usize,
    #[comptime] major: Major,
) -> Vector<f32, Pair> {
    let k = UNIT_POS_X as usize % QUAD * 2;
    if major == Major::K {
        ptx::load_shared::<Vector<f32, Pair>>(address(stage, upper_row, half, octet, k, major))
    } else {
        let mut pair = Vector::<f32, Pair>::new(ptx::load_shared::<f32>(address(
            stage, upper_row, half, octet, k, major,
        )));
        pair.insert(1usize, ptx::load_shared::<f32>(address(stage, upper_row, half, octet, k + 1, major)));
        pair
    }
}

/// A warp's 16 rows of A for one instruction.
#[cube]
pub fn operand(words: AlignedArray<u32, Words>) -> Fragment<u32, Words> {
    let mut operand = Fragment::<u32, Words>::new(comptime![PitchLinearCoord::new(1, 1)]);
    operand.writer().push(words);
    operand
}
