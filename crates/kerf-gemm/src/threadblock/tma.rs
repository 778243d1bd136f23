//! The Hopper pipeline. Producer threads fill a ring of stages by TMA, and consumers empty it.
//!
//! Each stage has two barriers: *full* completes when its bytes have landed, and *empty* when every warp
//! that reads it, in both blocks of a sharing cluster, is done.

use super::{LINE_BYTES, Math, planes};
use crate::{launch::Boxes, problem::Major, ptx, schedule::Work, warp::LANES};
use cubecl::prelude::*;
use kerf_layout::{Coord, MatrixCoord, PitchLinearCoord};

pub const MAX_STAGES: usize = 16;
/// One thread cannot issue loads as fast as small tiles use them, so the stages are dealt out to several.
pub const PRODUCERS: usize = 4;
/// The bytes of an `mbarrier`.
pub const BARRIER: usize = 8;
/// The shared memory of the pipeline's barriers.
pub const BARRIER_BYTES: usize = 2 * MAX_STAGES * BARRIER;

/// A position in a ring of barriers, with the parity of the current lap.
#[derive(CubeType)]
pub struct Ring {
    pub slot: usize,
    pub parity: usize,
}

#[cube]
impl Ring {
    pub fn new() -> Ring {
        Ring { slot: 0usize, parity: 0usize }
    }

    pub fn advance(&mut self, slots: usize) {
        self.slot += 1;
        if self.slot == slots {
            self.slot = 0;
            self.parity ^= 1;
        }
    }

    pub fn skip(&mut self, count: usize, slots: usize) {
        let laps = (self.slot + count) / slots;
        self.slot = self.slot + count - laps * slots;
        self.parity ^= laps & 1;
    }
}

/// How one factor's part of a stage is loaded: as boxes, one after another along M or N.
#[derive(CubeType, CubeLaunch)]
pub struct FactorLoad {
    pub source: Boxes,
    pub rows: usize,
    pub box_rows: usize,
    /// A stack of panels is found by its panel's number, and its row within that. This shift gives the number.
    /// Without stacks it gives zero.
    pub panel_shift: usize,
    /// Where this factor starts in a stage.
    pub offset: usize,
    /// If the cluster shares this factor, each block loads half for both. This is where the second half
    /// starts in the tile, and in shared memory. It is zero otherwise.
    pub second_half: MatrixCoord,
    pub second_half_bytes: usize,
    #[cube(comptime)]
    pub major: Major,
}

#[cube]
impl FactorLoad {
    fn issue(&self, batch: Coord<3>, origin: MatrixCoord, stage: usize, full: usize) {
        let rank = rank();
        let matrix = batch * self.source.moves;
        let start = origin + self.second_half * MatrixCoord::new(rank, rank);
        let to = stage + self.offset + self.second_half_bytes * rank;
        if comptime![self.major == Major::Row] {
            self.issue_box(matrix, PitchLinearCoord::new(start.column(), start.row()), to, full);
        } else {
            let panel = start.row() >> self.panel_shift;
            let first = start.row() - (panel << self.panel_shift);
            // Counting in rows keeps the compiler from unrolling this.
            let mut row = 0usize;
            while row < self.rows {
                let at = PitchLinearCoord::new(first + row, start.column());
                self.issue_box(matrix + Coord::<3>::new(panel, 0, 0), at, to + row * LINE_BYTES, full);
                row += self.box_rows;
            }
        }
    }

    fn issue_box(&self, matrix: Coord<3>, at: PitchLinearCoord, to: usize, full: usize) {
        if self.second_half_bytes == 0 {
            ptx::tma_load(&self.source.map, matrix, at, to, full, false);
        } else {
            ptx::tma_load(&self.source.map, matrix, at, to, full, true);
        }
    }
}

/// This block's position in its cluster of two.
#[cube]
pub fn rank() -> usize {
    CUBE_POS_X as usize % 2
}

/// The ring of stages. Offsets count bytes from the start of shared memory, where the barriers are.
#[derive(CubeType, CubeLaunch)]
pub struct Pipeline {
    pub a: FactorLoad,
    pub b: FactorLoad,
    pub first_stage: usize,
    pub stage_bytes: usize,
    /// The bytes that arrive in each.
    pub loaded_bytes: usize,
    pub stages: usize,
    /// The blocks that share loads: 1 or 2.
    pub peers: usize,
    /// The warps of one block that read each stage.
    pub readers: usize,
}

#[cube]
impl Pipeline {
    /// One thread of each of `warps` warps sets up a share of the stages, since a warp's lanes
    /// could only do so one after another. The block must then synchronise.
    pub fn init(&self, shared: usize, warp: usize, #[comptime] warps: usize) {
        #[unroll]
        for round in 0..comptime![MAX_STAGES.div_ceil(warps)] {
            let stage = warp + round * warps;
            if stage < self.stages {
                ptx::mbarrier_init(full_barrier(shared, stage), 1usize);
                ptx::mbarrier_init(empty_barrier(shared, stage), self.readers * self.peers);
            }
        }
    }

    /// Every warp calls this once its block's barriers are set up. It returns when the peer's are too.
    pub fn meet_peer(&self) {
        if self.peers > 1 {
            ptx::cluster_arrive();
            ptx::cluster_wait();
        }
    }

    fn stage(&self, shared: usize, slot: usize) -> usize {
        shared + self.first_stage + slot * self.stage_bytes
    }

    /// Loads the stages of `work` that are `producer`'s, for the block whose tile starts at `origin`.
    pub fn produce(
        &self,
        shared: usize,
        producer: usize,
        ring: &mut Ring,
        work: &Work,
        origin: MatrixCoord,
        #[comptime] math: Math,
    ) {
        for pass in 0..work.steps * math.passes() {
            if ring.slot % PRODUCERS == producer {
                let full = full_barrier(shared, ring.slot);
                let stage = self.stage(shared, ring.slot);
                let step = work.first_step + pass / math.passes();
                let a_start =
                    planes::stage_index(step, pass % math.passes(), 0usize, math) * math.stage_depth();
                let b_start =
                    planes::stage_index(step, pass % math.passes(), 1usize, math) * math.stage_depth();
                // ANCHOR: produce
                // On the first lap this waits for the lap before it, which counts as complete.
                ptx::mbarrier_wait(empty_barrier(shared, ring.slot), ring.parity ^ 1);
                ptx::mbarrier_expect(full, self.loaded_bytes);
                self.a.issue(work.place.batch, MatrixCoord::new(origin.row(), a_start), stage, full);
                self.b.issue(work.place.batch, MatrixCoord::new(origin.column(), b_start), stage, full);
                // ANCHOR_END: produce
            }
            ring.advance(self.stages);
        }
    }

    /// Keeps the block alive until its peer has stopped signalling its barriers.
    pub fn drain(&self, shared: usize, producer: usize, ring: &mut Ring) {
        if self.peers > 1 {
            for _ in 0..self.stages {
                if ring.slot % PRODUCERS == producer {
                    ptx::mbarrier_wait(empty_barrier(shared, ring.slot), ring.parity ^ 1);
                }
                ring.advance(self.stages);
            }
        }
    }

    pub fn wait_until_full(&self, shared: usize, ring: &Ring) {
        ptx::mbarrier_wait(full_barrier(shared, ring.slot), ring.parity);
    }

    /// Tells each producer that fills `slot` that this warp is done with it, if it `is_done`.
    pub fn release(&self, shared: usize, slot: usize, is_done: bool) {
        let lane = UNIT_POS_X as usize % LANES;
        let barriers = ptx::in_block(empty_barrier(shared, 0usize), (rank() + lane) % 2);
        if lane < select(is_done, self.peers, 0usize) {
            ptx::mbarrier_arrive(barriers + slot * BARRIER);
        }
    }
}

#[cube]
fn full_barrier(shared: usize, slot: usize) -> usize {
    shared + slot * BARRIER
}

#[cube]
fn empty_barrier(shared: usize, slot: usize) -> usize {
    shared + (slot + MAX_STAGES) * BARRIER
}
