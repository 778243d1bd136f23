//! What Hopper's kernels share: clusters of two blocks, each with two warpgroups of consumers and then one of producers.

use cubecl::prelude::*;
use kerf_core::{arch::ptx, pipeline::tma::rank, warpgroup};

/// Hopper's multiprocessors come in this many graphics processing clusters.
pub const GPCS: usize = 8;
pub const CLUSTER: usize = 2;
pub const CONSUMERS: usize = 2;
pub const CONSUMER_WARPS: usize = CONSUMERS * warpgroup::WARPS;
pub const CONSUMER_THREADS: usize = CONSUMERS * warpgroup::THREADS;
pub const THREADS: usize = CONSUMER_THREADS + warpgroup::THREADS;
/// Producers give up registers to consumers. The three warpgroups together have 504 for each lane.
pub const PRODUCER_REGISTERS: usize = 40;
pub const CONSUMER_REGISTERS: usize = 232;

/// This block's worker, where a worker has 1 or 2 `blocks`.
///
/// The GPU deals clusters out to its GPCs in turn, and a GPC reads the L2 faster when its blocks want the same lines.
/// So each GPC gets consecutive numbers, which mean neighbouring tiles. Any other deal is slower, but no less right.
#[cube]
pub fn own_worker(blocks: usize) -> usize {
    let dealt = CUBE_POS_X as usize / CLUSTER;
    let rounds = CUBE_COUNT_X as usize / (CLUSTER * GPCS);
    let cluster = select(dealt < rounds * GPCS, dealt % GPCS * rounds + dealt / GPCS, dealt);
    (cluster * CLUSTER + rank()) >> (blocks - 1)
}

/// Every thread calls this once it has set up its barriers, outside any branch. It returns when the worker's `blocks` have
/// all done so, and the kernel before this one has ended.
#[cube]
pub fn finish_set_up(blocks: usize) {
    ptx::fence_mbarrier_init();
    sync_cube();
    if blocks > 1 {
        ptx::cluster_arrive();
        ptx::cluster_wait();
    }
    ptx::wait_for_earlier_kernels();
}
