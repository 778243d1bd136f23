//! The Hopper GEMM: persistent blocks in clusters of two, each with a warpgroup of producers and two
//! of consumers.
//!
//! The consumers share work in one of two ways:
//!
//! - *Cooperative*: each takes 64 rows of a 128-row tile, which loads the least.
//! - *Ping-pong*: they take 64-row tiles in turn, so one's epilogue hides behind the other's main loop.

mod cut;
mod tiling;

pub use cut::{Cut, can_stack};
pub use tiling::{Sharing, Tiling, launch};

use crate::{
    epilogue::staged::{Cursor, Staged},
    launch::Kernel,
    ptx,
    schedule::Schedule,
    threadblock::tma::{Pipeline, Ring, rank},
    warp::{LANES, mma::PIECE},
    warpgroup::{self, Turn, Warpgroup},
};
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

/// Hopper's groups of multiprocessors, which NVIDIA calls GPCs.
pub const GROUPS: usize = 8;
const CONSUMERS: usize = 2;
const THREADS: usize = (CONSUMERS + 1) * warpgroup::THREADS;
const CONSUMER_WARPS: usize = CONSUMERS * warpgroup::THREADS / LANES;
/// Consumer `c` waits for its turn at this named barrier plus `c`.
const TURN_BARRIER: usize = 1;
/// The named barriers at which each role waits for the set-up. `compute-sanitizer` refuses a single one that
/// both wait at, from different places.
const PRODUCERS_START: usize = 0;
const CONSUMERS_START: usize = 5;

/// What the first load needs comes first, since each line of arguments is a cache miss.
#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pipeline: Pipeline,
    /// Where the second block of a sharing cluster starts in the cluster's tile.
    second_block: MatrixCoord,
    schedule: Schedule,
    warpgroup: Warpgroup,
    epilogue: Staged,
    /// The consumers that work on one tile: 2 if they cooperate, and 1 for ping-pong.
    team: usize,
}

#[cube]
fn gemm(arguments: &Arguments, #[comptime] shared_bytes: usize) {
    let memory = Shared::<[u32]>::new_aligned_slice(shared_bytes / 4, 1024usize);
    let shared = ptx::shared_address(&memory);
    let pipeline = &arguments.pipeline;
    arguments.warpgroup.declare_registers();

    let worker = (cluster_number() * 2 + rank()) >> (pipeline.peers - 1);
    let block = arguments.second_block * MatrixCoord::new(rank(), rank());
    // The shuffle shows the compiler that this is the same for the whole warp.
    let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;
    if warp >= CONSUMER_WARPS {
        ptx::set_register_budget("dec", 40usize);
        produce(arguments, shared, worker, block, warp - CONSUMER_WARPS);
    } else {
        if ptx::elect() {
            pipeline.init(shared, warp, CONSUMER_WARPS);
            arguments.epilogue.init(&Cursor::new(shared, warp));
        }
        ptx::fence_mbarrier_init();
        ptx::barrier_arrive(PRODUCERS_START, THREADS);
        ptx::barrier_sync(CONSUMERS_START, CONSUMERS * warpgroup::THREADS);
        pipeline.meet_peer();
        ptx::set_register_budget("inc", 232usize);
        consume(arguments, shared, worker, block, warp);
    }
}

/// The GPU deals clusters out to its groups of multiprocessors in turn, and a group reads the L2 faster when
/// its blocks want the same lines. So each group gets consecutive numbers, which mean neighbouring tiles.
/// Any other deal is slower, but no less right.
#[cube]
fn cluster_number() -> usize {
    let dealt = CUBE_POS_X as usize / 2;
    let rounds = CUBE_COUNT_X as usize / (2 * GROUPS);
    select(dealt < rounds * GROUPS, dealt % GROUPS * rounds + dealt / GROUPS, dealt)
}

#[cube]
fn produce(arguments: &Arguments, shared: usize, worker: usize, block: MatrixCoord, producer: usize) {
    let pipeline = &arguments.pipeline;
    if ptx::elect() && producer == 0 {
        ptx::prefetch_tensor_map(&pipeline.a.source.map);
        ptx::prefetch_tensor_map(&pipeline.b.source.map);
    }
    // Finding the first tile takes as long as the consumers take to set up the barriers.
    let items = arguments.schedule.items(worker);
    let mut work = arguments.schedule.work(worker, 0usize);
    ptx::barrier_sync(PRODUCERS_START, THREADS);
    pipeline.meet_peer();

    if ptx::elect() {
        let mut ring = Ring::new();
        for item in 0..items {
            let origin = work.place.origin + block;
            pipeline.produce(shared, producer, &mut ring, &work, origin, comptime![arguments.warpgroup.math]);
            work = arguments.schedule.work(worker, item + 1);
        }
        pipeline.drain(shared, producer, &mut ring);
    }
}

#[cube]
fn consume(arguments: &Arguments, shared: usize, worker: usize, block: MatrixCoord, warp: usize) {
    let define!(A) = comptime![arguments.epilogue.parts.buffer.dtype.element()];
    let consumer = warp / 4;
    let cooperative = arguments.team == CONSUMERS;
    let first_row = select(cooperative, consumer * warpgroup::ROWS, 0usize);
    let strip_origin = block + MatrixCoord::new(first_row + warp % 4 * PIECE.row(), 0);
    let items = arguments.schedule.items(worker);
    let mut ring = Ring::new();
    let mut cursor = Cursor::new(shared, warp);

    for first in range_stepped(0usize, items, LANES) {
        // Each lane looks one item up, so that the tensor cores do not wait for that between tiles.
        let ahead = arguments.schedule.work(worker, first + UNIT_POS_X as usize % LANES);
        for item in first..min(first + LANES, items) {
            let work = ahead.of_lane(item - first);
            if cooperative || item % CONSUMERS == consumer {
                let strip = arguments.epilogue.begin(&cursor, work, strip_origin, arguments.warpgroup.pieces);

                if !cooperative && item > 0 {
                    ptx::barrier_sync(TURN_BARRIER + consumer, CONSUMERS * warpgroup::THREADS);
                }
                let hands_over = !cooperative && item + 1 < items;
                let turn =
                    Turn { first_row, steps: work.steps, hands_over, barrier: TURN_BARRIER + 1 - consumer };
                arguments.warpgroup.multiply(&arguments.pipeline, shared, &mut ring, &turn);

                arguments.epilogue.finish::<A>(&mut cursor, &strip, &arguments.warpgroup);
            } else {
                ring.skip(
                    work.steps * comptime![arguments.warpgroup.math.passes()],
                    arguments.pipeline.stages,
                );
            }
        }
    }
    arguments.epilogue.drain();
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Hopper {
    shared_bytes: usize,
}

impl Kernel for Hopper {
    const NAME: &'static str = "kerf_hopper";
    const CLUSTER: u32 = 2;
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        THREADS
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        gemm::expand(scope, arguments, self.shared_bytes)
    }
}
