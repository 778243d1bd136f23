//! What an [`Allocator`](super::Allocator) gave out, inside the kernel.

use super::allocator::{NamedBarriers, Slots, TILE_ALIGNMENT};
use crate::arch::ptx;
use cubecl::prelude::*;

/// All of a block's shared memory, by address.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct SharedMemory {
    start: usize,
}

#[cube]
impl SharedMemory {
    /// A kernel calls this once.
    pub fn declare(#[comptime] bytes: usize) -> SharedMemory {
        let words = Shared::<[u32]>::new_aligned_slice(comptime![bytes.div_ceil(4)], TILE_ALIGNMENT);
        SharedMemory { start: ptx::shared_address(&words) }
    }

    /// The address of slot number `index`.
    pub fn slot(&self, #[comptime] slots: Slots, index: usize) -> usize {
        self.start + slots.offset + index * slots.bytes
    }

    /// The address at `offset`, for slots whose place is an argument.
    pub fn at(&self, offset: usize) -> usize {
        self.start + offset
    }
}

/// Waits at barrier number `index` until all its threads have come.
#[cube]
pub fn sync_at(#[comptime] barriers: NamedBarriers, index: usize) {
    ptx::barrier_sync(barriers.first + index, barriers.threads);
}

/// Counts as having come to barrier number `index`, and goes on.
#[cube]
pub fn arrive_at(#[comptime] barriers: NamedBarriers, index: usize) {
    ptx::barrier_arrive(barriers.first + index, barriers.threads);
}
