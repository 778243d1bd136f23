//! A ring of stages that producer threads fill by TMA, and consumer warps empty.
//!
//! Each stage has two barriers: *full* completes when its bytes have landed, and *empty* when every warp
//! that reads it, in both blocks of a multicasting cluster, is done.

use super::ring::Ring;
use crate::{
    arch::ptx,
    shared::{Allocator, MBARRIER_BYTES, SharedMemory, Slots},
    warp::LANES,
};
use cubecl::prelude::*;

pub const MAX_STAGES: usize = 16;
/// One thread cannot issue loads as fast as small tiles use them, so the stages are dealt out to several.
pub const PRODUCERS: usize = 4;

/// The barriers for any number of stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct StageBarriers {
    full: Slots,
    empty: Slots,
}

impl StageBarriers {
    pub fn reserve(allocator: &mut Allocator) -> Self {
        Self { full: allocator.mbarriers(MAX_STAGES), empty: allocator.mbarriers(MAX_STAGES) }
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct TmaPipeline {
    /// The [`Slots`] of the stages.
    pub first_stage: usize,
    pub stage_bytes: usize,
    /// The bytes that all loads together bring to a stage.
    pub loaded_bytes: usize,
    pub stages: usize,
    /// The blocks that load for each other: 1 or 2.
    pub peers: usize,
    /// The warps of one block that read each stage.
    pub readers: usize,
    #[cube(comptime)]
    pub barriers: StageBarriers,
}

/// A stage that waits for its loads: where it is, and the barrier that they complete.
#[derive(CubeType)]
pub struct Stage {
    pub address: usize,
    pub full: usize,
}

/// This block's position in its cluster of two.
#[cube]
pub fn rank() -> usize {
    CUBE_POS_X as usize % 2
}

#[cube]
impl TmaPipeline {
    /// One thread of each of `warps` warps sets up some of the stages, since a warp's lanes
    /// could only do so one after another. The block must then synchronise, with its peer if it has one.
    pub fn init(&self, memory: SharedMemory, warp: usize, #[comptime] warps: usize) {
        #[unroll]
        for round in 0..comptime![MAX_STAGES.div_ceil(warps)] {
            let stage = warp + round * warps;
            if stage < self.stages {
                ptx::mbarrier_init(self.full(memory, stage), 1usize);
                ptx::mbarrier_init(self.empty(memory, stage), self.readers * self.peers);
            }
        }
    }

    /// Waits until the stage at `ring` is empty. The producer must then start loads of `loaded_bytes` in all.
    pub fn acquire(&self, memory: SharedMemory, ring: &Ring) -> Stage {
        let stage = self.wait_until_empty(memory, ring);
        ptx::mbarrier_expect(stage.full, self.loaded_bytes);
        stage
    }

    /// The wait alone, for a producer that also writes to the stage. It is not full until one thread expects the bytes.
    pub fn wait_until_empty(&self, memory: SharedMemory, ring: &Ring) -> Stage {
        let stage = Stage { address: self.stage(memory, ring.slot), full: self.full(memory, ring.slot) };
        // On the first lap this waits for the lap before it, which counts as complete.
        ptx::mbarrier_wait(self.empty(memory, ring.slot), ring.parity ^ 1);
        stage
    }

    /// Keeps the block alive until its peer has stopped signalling its barriers.
    pub fn drain(&self, memory: SharedMemory, producer: usize, ring: &mut Ring) {
        if self.peers > 1 {
            for _ in 0..self.stages {
                if ring.slot % PRODUCERS == producer {
                    ptx::mbarrier_wait(self.empty(memory, ring.slot), ring.parity ^ 1);
                }
                ring.advance(self.stages);
            }
        }
    }

    /// The address of the stage in `slot`.
    pub fn stage(&self, memory: SharedMemory, slot: usize) -> usize {
        memory.at(self.first_stage) + slot * self.stage_bytes
    }

    pub fn wait_until_full(&self, memory: SharedMemory, ring: &Ring) {
        ptx::mbarrier_wait(self.full(memory, ring.slot), ring.parity);
    }

    /// Tells each producer that fills `slot` that this warp is done with it, if it `is_done`.
    pub fn release(&self, memory: SharedMemory, slot: usize, is_done: bool) {
        let lane = UNIT_POS_X as usize % LANES;
        let barriers = ptx::in_block(self.empty(memory, 0usize), (rank() + lane) % 2);
        if lane < select(is_done, self.peers, 0usize) {
            ptx::mbarrier_arrive(barriers + slot * MBARRIER_BYTES);
        }
    }

    fn full(&self, memory: SharedMemory, slot: usize) -> usize {
        memory.slot(comptime![self.barriers.full], slot)
    }

    fn empty(&self, memory: SharedMemory, slot: usize) -> usize {
        memory.slot(comptime![self.barriers.empty], slot)
    }
}
