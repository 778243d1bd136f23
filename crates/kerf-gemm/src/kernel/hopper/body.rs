//! The Hopper kernel: set-up, producers and consumers.

use crate::{
    kernel::roles::{
        CONSUMER_REGISTERS, CONSUMER_WARPS, CONSUMERS, PRODUCER_REGISTERS, finish_set_up, own_worker,
    },
    mainloop::hopper::{self, Accumulators, Consumer, Turn, from_registers},
    operand::matrix::MappedMatrix,
    schedule::{Schedule, Work},
    store::staged::{Cursor, Staged},
};
use cubecl::prelude::*;
use kerf_core::{
    arch::ptx,
    pipeline::{
        ring::Ring,
        tma::{TmaPipeline, rank},
    },
    shared::{NamedBarriers, SharedMemory, sync_at},
    warp::{LANES, subtile::SUBTILE},
    warpgroup::{self, exchange::Exchange},
};
use kerf_layout::MatrixCoord;

/// What the first load needs comes first, since each line of arguments is a cache miss.
#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub a: MappedMatrix,
    pub b: MappedMatrix,
    pub pipeline: TmaPipeline,
    /// What A brings to a stage.
    pub a_bytes: usize,
    /// Where the second block of a multicasting cluster starts in the cluster's tile.
    pub second_block: MatrixCoord,
    /// The blocks in a worker, and how many of them share each step along K: 1 or 2.
    pub blocks: usize,
    pub blocks_along_k: usize,
    pub schedule: Schedule,
    /// No tile starts beyond this.
    pub last_origin: MatrixCoord,
    pub consumer: Consumer,
    pub store: Staged,
    pub exchange: Exchange,
    /// The consumers that work on one tile: 2 if they cooperate, and 1 for ping-pong.
    pub consumers: usize,
}

#[cube]
pub(super) fn gemm(arguments: &Arguments, #[comptime] kernel: Hopper) {
    let memory = SharedMemory::declare(kernel.shared_bytes);
    let accumulators = Accumulators::declare(&arguments.consumer);
    let pipeline = &arguments.pipeline;

    let worker = own_worker(arguments.blocks);
    let block = arguments.second_block * MatrixCoord::new(rank(), rank());
    // The shuffle shows the compiler that this is the same for the whole warp.
    let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;
    if ptx::elect() {
        if warp < CONSUMER_WARPS {
            pipeline.init(memory, warp, CONSUMER_WARPS);
            arguments.store.init(&Cursor::new(memory, warp));
            if Exchange::receives(warp, rank()) {
                arguments.exchange.init(memory, warp);
            }
        } else if warp == CONSUMER_WARPS {
            arguments.a.tile.prefetch();
            arguments.b.tile.prefetch();
        }
    }
    let (items, first) = (arguments.schedule.items(worker), arguments.schedule.work(worker, 0usize));
    finish_set_up(arguments.blocks);

    if warp >= CONSUMER_WARPS {
        ptx::set_register_budget("dec", PRODUCER_REGISTERS);
        produce(arguments, memory, worker, block, warp - CONSUMER_WARPS, items, first);
    } else {
        ptx::set_register_budget("inc", CONSUMER_REGISTERS);
        consume(arguments, &accumulators, memory, worker, block, warp, kernel);
    }
}

#[cube]
fn moved_back(origin: MatrixCoord, arguments: &Arguments) -> MatrixCoord {
    let last = arguments.last_origin;
    MatrixCoord::new(min(origin.row(), last.row()), min(origin.column(), last.column()))
}

#[cube]
fn produce(
    arguments: &Arguments,
    memory: SharedMemory,
    worker: usize,
    block: MatrixCoord,
    producer: usize,
    items: usize,
    first: Work,
) {
    let pipeline = &arguments.pipeline;
    let mut work = first;
    if ptx::elect() {
        let mut ring = Ring::new();
        for item in 0..items {
            // A step of two blocks is two stages deep. Each takes one half of the work's stages.
            let half = rank() * (arguments.blocks_along_k - 1);
            work.first_step = work.first_step * arguments.blocks_along_k + half * work.steps;
            let (a, b, origin) =
                (&arguments.a, &arguments.b, moved_back(work.place.origin, arguments) + block);
            let math = comptime![arguments.consumer.math];
            if comptime![hopper::splits_a(math, arguments.consumer.holds_a)] {
                from_registers::produce::<MappedMatrix, MappedMatrix>(
                    a,
                    b,
                    arguments.a_bytes,
                    pipeline,
                    memory,
                    producer,
                    &mut ring,
                    &work,
                    origin,
                );
            } else {
                hopper::produce::<MappedMatrix, MappedMatrix>(
                    a, b, pipeline, memory, producer, &mut ring, &work, origin, math,
                );
            }
            work = arguments.schedule.work(worker, item + 1);
        }
        pipeline.drain(memory, producer, &mut ring);
    }
}

#[cube]
fn consume(
    arguments: &Arguments,
    accumulators: &Accumulators,
    memory: SharedMemory,
    worker: usize,
    block: MatrixCoord,
    warp: usize,
    #[comptime] kernel: Hopper,
) {
    let define!(Acc) = comptime![arguments.store.partials.buffer.dtype.element()];
    let consumer = warp / warpgroup::WARPS;
    let cooperative = arguments.consumers == CONSUMERS;
    let first_row = select(cooperative, consumer * warpgroup::ROWS, 0usize);
    let warp_origin = block + MatrixCoord::new(first_row + warp % warpgroup::WARPS * SUBTILE.row(), 0);
    let items = arguments.schedule.items(worker);
    let sends = arguments.blocks_along_k > 1 && !Exchange::receives(warp, rank());
    let mut ring = Ring::new();
    let mut cursor = Cursor::new(memory, warp);
    accumulators.define();

    for first in range_stepped(0usize, items, LANES) {
        // Each lane looks one item up, so that the tensor cores do not wait for that between tiles.
        let mut ahead = arguments.schedule.work(worker, first + UNIT_POS_X as usize % LANES);
        ahead.place.origin = moved_back(ahead.place.origin, arguments);
        for item in first..min(first + LANES, items) {
            let work = ahead.of_lane(item - first);
            if cooperative || item % CONSUMERS == consumer {
                let subtiles = select(sends, 0usize, arguments.consumer.subtiles);
                let tile = arguments.store.begin(&cursor, work, warp_origin, subtiles);

                if !cooperative && item > 0 {
                    sync_at(kernel.turns, consumer);
                }
                let turn = Turn {
                    first_row,
                    origin: work.place.origin + warp_origin,
                    first_step: work.first_step,
                    steps: work.steps,
                    hands_over: !cooperative && item + 1 < items,
                    next: 1 - consumer,
                    barriers: kernel.turns,
                };
                arguments.consumer.multiply(accumulators, &arguments.pipeline, memory, &mut ring, &turn);

                if kernel.can_exchange {
                    if sends {
                        arguments.exchange.send::<Acc>(memory, warp, 1 - rank(), &accumulators.total);
                    } else if arguments.blocks_along_k > 1 {
                        arguments.exchange.receive::<Acc>(memory, warp, &accumulators.total);
                    }
                }
                arguments.store.finish::<Acc>(&mut cursor, &tile, &accumulators.total);
            } else {
                ring.skip(
                    work.steps
                        * comptime![hopper::passes(arguments.consumer.math, arguments.consumer.holds_a)],
                    arguments.pipeline.stages,
                );
            }
        }
    }
    arguments.store.drain();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Hopper {
    pub shared_bytes: usize,
    pub turns: NamedBarriers,
    /// Without this, no plan has two blocks along K.
    pub can_exchange: bool,
}
