//! The Hopper GEMM: persistent blocks in clusters of two, each with a warpgroup of producers and two
//! of consumers.
//!
//! The consumers share work in one of two ways:
//!
//! - *Cooperative*: each takes 64 rows of a 128-row tile, which loads the least.
//! - *Ping-pong*: they take 64-row tiles in turn, so one's epilogue hides behind the other's main loop.

mod tiling;

pub use tiling::{Sharing, Tiling, launch};

use crate::{
    epilogue::staged::{Cursor, Staged},
    launch::Kernel,
    ptx,
    schedule::{Schedule, Work},
    threadblock::tma::{Pipeline, Ring, rank},
    warp::{LANES, mma::PIECE},
    warpgroup::{self, Turn, Warpgroup},
};
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

const CONSUMERS: usize = 2;
const THREADS: usize = (CONSUMERS + 1) * warpgroup::THREADS;
const CONSUMER_WARPS: usize = CONSUMERS * warpgroup::THREADS / LANES;
/// Consumer `c` waits for its turn at this named barrier plus `c`.
const TURN_BARRIER: usize = 1;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pipeline: Pipeline,
    warpgroup: Warpgroup,
    schedule: Schedule,
    epilogue: Staged,
    /// Where the second block of a sharing cluster starts in the cluster's tile.
    second_block: MatrixCoord,
    /// The consumers that work on one tile: 2 if they cooperate, and 1 for ping-pong.
    team: usize,
}

#[cube]
fn gemm(arguments: &Arguments, #[comptime] shared_bytes: usize) {
    let memory = Shared::<[u32]>::new_aligned_slice(shared_bytes / 4, 1024usize);
    let shared = ptx::shared_address(&memory);
    let pipeline = &arguments.pipeline;
    arguments.warpgroup.declare_registers();

    let worker = CUBE_POS_X as usize >> (pipeline.peers - 1);
    let block = arguments.second_block * MatrixCoord::new(rank(), rank());
    // The shuffle shows the compiler that this is the same for the whole warp.
    let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;

    // Finding the first tile takes as long as setting up the barriers, so different warps do the two.
    let mut first = Work::none();
    if warp >= CONSUMER_WARPS {
        if ptx::elect() && warp == CONSUMER_WARPS {
            ptx::prefetch_tensor_map(&pipeline.a.source.map);
            ptx::prefetch_tensor_map(&pipeline.b.source.map);
        }
        first = arguments.schedule.work(worker, 0usize);
    } else if ptx::elect() {
        pipeline.init(shared, warp, CONSUMER_WARPS);
        arguments.epilogue.init(&Cursor::new(shared, warp));
    }
    let items = arguments.schedule.items(worker);
    ptx::fence_mbarrier_init();
    sync_cube();
    if pipeline.peers > 1 {
        ptx::cluster_arrive();
        ptx::cluster_wait();
    }

    if warp >= CONSUMER_WARPS {
        ptx::set_register_budget("dec", 40usize);
        if ptx::elect() {
            produce(arguments, shared, worker, block, warp - CONSUMER_WARPS, first, items);
        }
    } else {
        ptx::set_register_budget("inc", 232usize);
        consume(arguments, shared, worker, block, warp, items);
    }
}

#[cube]
fn produce(
    arguments: &Arguments,
    shared: usize,
    worker: usize,
    block: MatrixCoord,
    producer: usize,
    first: Work,
    items: usize,
) {
    let pipeline = &arguments.pipeline;
    let mut ring = Ring::new();
    let mut work = first;
    for item in 0..items {
        let origin = work.place.origin + block;
        pipeline.produce(shared, producer, &mut ring, &work, origin, comptime![arguments.warpgroup.math]);
        work = arguments.schedule.work(worker, item + 1);
    }
    pipeline.drain(shared, producer, &mut ring);
}

#[cube]
fn consume(
    arguments: &Arguments,
    shared: usize,
    worker: usize,
    block: MatrixCoord,
    warp: usize,
    items: usize,
) {
    let define!(A) = comptime![arguments.epilogue.parts.buffer.dtype.element()];
    let consumer = warp / 4;
    let cooperative = arguments.team == CONSUMERS;
    let first_row = select(cooperative, consumer * warpgroup::ROWS, 0usize);
    let strip_origin = block + MatrixCoord::new(first_row + warp % 4 * PIECE.row(), 0);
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
