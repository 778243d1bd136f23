//! Adding up the accumulators of a cluster's two blocks, through distributed shared memory.
//!
//! A warp and its twin in the other block hold the same rows. One *sends* them and is done, and the other adds them to
//! its own. Each block receives for half of its warps. The buffers and barriers serve for one tile.

use super::{WARPS, WarpgroupAccumulator};
use crate::{
    arch::ptx,
    shared::{Allocator, SharedMemory, Slots},
    warp::{
        LANES,
        accumulator::{ATOM, Atom},
        subtile::SUBTILE,
    },
};
use cubecl::prelude::*;

/// The widest tile, in subtiles. Each adds to the kernel's code.
pub const MAX_SUBTILES: usize = 6;
const ATOM_BYTES: usize = ATOM.row() * ATOM.column() * size_of::<f32>();
const SUBTILE_ATOMS: usize = SUBTILE.column() / ATOM.column();

/// The barriers for that many `warpgroups`.
pub fn reserve_barriers(allocator: &mut Allocator, warpgroups: usize) -> Slots {
    allocator.mbarriers(warpgroups * WARPS / 2)
}

/// The buffers for the same, with tiles that are this many `subtiles` wide.
pub fn reserve_buffers(allocator: &mut Allocator, warpgroups: usize, subtiles: usize) -> Slots {
    allocator.slots(warpgroups * WARPS / 2, subtiles * SUBTILE_ATOMS * ATOM_BYTES, ATOM_BYTES)
}

#[derive(CubeType, CubeLaunch)]
pub struct Exchange {
    /// The [`Slots`] of the buffers.
    pub first_buffer: usize,
    pub buffer_bytes: usize,
    #[cube(comptime)]
    pub barriers: Slots,
}

#[cube]
impl Exchange {
    /// Whether `warp` of block `rank` is the one of its twins that receives.
    pub fn receives(warp: usize, rank: usize) -> bool {
        warp % 2 == rank
    }

    /// One thread of each warp that receives calls this. The cluster must then synchronise.
    pub fn init(&self, memory: SharedMemory, warp: usize) {
        ptx::mbarrier_init(self.barrier(memory, warp), 1usize);
    }

    /// Sends the warp's rows to block `to`.
    pub fn send<Acc: Numeric>(
        &self,
        memory: SharedMemory,
        warp: usize,
        to: usize,
        rows: &WarpgroupAccumulator,
    ) {
        let buffer = ptx::in_block(self.own_bytes(memory, warp), to);
        let barrier = ptx::in_block(self.barrier(memory, warp), to);
        #[unroll]
        for subtile in 0..comptime![MAX_SUBTILES.min(rows.columns / SUBTILE.column())] {
            if subtile * SUBTILE_ATOMS * ATOM_BYTES < self.buffer_bytes {
                #[unroll]
                for atom in subtile * SUBTILE_ATOMS..(subtile + 1) * SUBTILE_ATOMS {
                    let words = Vector::<u32, Atom>::reinterpret(rows.atom::<Acc>(atom));
                    ptx::store_async(buffer + atom * ATOM_BYTES, words, barrier);
                }
            }
        }
    }

    /// Waits for the twin's rows, and adds them to the warp's.
    pub fn receive<Acc: Numeric>(&self, memory: SharedMemory, warp: usize, rows: &WarpgroupAccumulator) {
        let (buffer, barrier) = (self.own_bytes(memory, warp), self.barrier(memory, warp));
        if ptx::elect() {
            ptx::mbarrier_expect(barrier, self.buffer_bytes);
        }
        ptx::mbarrier_wait(barrier, 0usize);
        #[unroll]
        for subtile in 0..comptime![MAX_SUBTILES.min(rows.columns / SUBTILE.column())] {
            if subtile * SUBTILE_ATOMS * ATOM_BYTES < self.buffer_bytes {
                let mut theirs = Sequence::<Vector<Acc, Atom>>::new();
                #[unroll]
                for atom in subtile * SUBTILE_ATOMS..(subtile + 1) * SUBTILE_ATOMS {
                    theirs.push(ptx::load_shared::<Vector<Acc, Atom>>(buffer + atom * ATOM_BYTES));
                }
                #[unroll]
                for index in 0..SUBTILE_ATOMS {
                    let atom = subtile * SUBTILE_ATOMS + index;
                    rows.set_atom::<Acc>(atom, rows.atom::<Acc>(atom) + theirs[index]);
                }
            }
        }
    }

    fn barrier(&self, memory: SharedMemory, warp: usize) -> usize {
        memory.slot(comptime![self.barriers], warp / 2)
    }

    /// Where this lane's part of the first atom lies.
    fn own_bytes(&self, memory: SharedMemory, warp: usize) -> usize {
        let lane = ptx::fresh_thread_index() % LANES;
        memory.at(self.first_buffer) + warp / 2 * self.buffer_bytes + lane * (ATOM_BYTES / LANES)
    }
}
