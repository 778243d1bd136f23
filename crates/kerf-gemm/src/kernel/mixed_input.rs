//! The kernel for quantized weights on Hopper. Its blocks are persistent, and two of them may share the rows of A.

use super::roles::{
    CLUSTER, CONSUMER_REGISTERS, CONSUMER_WARPS, CONSUMERS, PRODUCER_REGISTERS, THREADS, finish_set_up,
    own_worker,
};
use crate::{
    bindings::Bindings,
    mainloop::mixed_input::{HEIGHTS, MixedInputCode, Sources, SourcesLaunch, WEIGHTS, multiply, own_column},
    operand::quantized::ScalesLaunch,
    schedule::{Schedule, Work},
    store::direct::{Destination, Partials},
};
use cubecl::prelude::*;
use kerf_core::{
    Side,
    arch::{LINE_BYTES, ptx},
    global::MappedSpec,
    launch::{Kernel, Queue},
    pipeline::{
        boxes::Boxes,
        ring::Ring,
        tma::{StageBarriers, TmaPipeline, TmaPipelineLaunch, rank},
    },
    shared::{Allocator, NamedBarriers, SharedMemory, Slots, TILE_ALIGNMENT, sync_at},
    thread::{ACCESS, Access},
    warp::{
        LANES,
        subtile::{PAIRS, SUBTILE, pair_position},
    },
    warpgroup::{self, Descriptor, WarpgroupAccumulator},
};
use kerf_layout::{AlignedArray, MatrixCoord};

/// A consumer turns this much of the product at a time from columns into rows, whose padding spreads them over the banks.
const TURNED: MatrixCoord = MatrixCoord::new(SUBTILE.column(), warpgroup::ROWS);
const PITCH: usize = TURNED.column() + ACCESS;
const SUM_BYTES: usize = size_of::<f32>();

/// What the planner chooses. Only `code` is compiled into the kernel.
#[derive(Clone, Copy, Debug)]
pub struct MixedInputTiling {
    pub code: MixedInputCode,
    pub rows: usize,
    /// The blocks, side by side, that load those rows together: 1 or 2.
    pub blocks: usize,
    pub boxes: Boxes,
    pub stages: usize,
}

/// A block's shared memory and named barriers. The stages take all that is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BlockMemory {
    stage_barriers: StageBarriers,
    consumer_barriers: NamedBarriers,
    turned: Slots,
    pub first_stage: usize,
}

impl Default for BlockMemory {
    fn default() -> Self {
        let mut allocator = Allocator::default();
        Self {
            stage_barriers: StageBarriers::reserve(&mut allocator),
            consumer_barriers: allocator.named_barriers(CONSUMERS, warpgroup::THREADS),
            turned: allocator.slots(CONSUMERS, TURNED.row() * PITCH * SUM_BYTES, ACCESS * SUM_BYTES),
            first_stage: allocator.bytes().next_multiple_of(TILE_ALIGNMENT),
        }
    }
}

pub fn stage_bytes(code: MixedInputCode, rows: usize) -> usize {
    code.rows_offset() + rows * LINE_BYTES
}

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    sources: Sources,
    pipeline: TmaPipeline,
    schedule: Schedule,
    descriptor: Descriptor,
    destination: Destination,
    partials: Partials,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct MixedInput {
    code: MixedInputCode,
    memory: BlockMemory,
    shared_bytes: usize,
}

#[cube]
#[allow(clippy::needless_range_loop)]
fn gemm(arguments: &Arguments, #[comptime] kernel: MixedInput) {
    let memory = SharedMemory::declare(kernel.shared_bytes);
    let sums = WarpgroupAccumulator::declare("sums", comptime![HEIGHTS[HEIGHTS.len() - 1]]);
    let (pipeline, schedule) = (&arguments.pipeline, &arguments.schedule);
    // The shuffle shows the compiler that this is the same for the whole warp.
    let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;
    if ptx::elect() {
        if warp < CONSUMER_WARPS {
            pipeline.init(memory, warp, CONSUMER_WARPS);
        } else {
            arguments.sources.a.prefetch();
            ptx::prefetch_tensor_map(&arguments.sources.words.map);
        }
    }
    let (worker, left) = (own_worker(pipeline.peers), rank() * (pipeline.peers - 1) * WEIGHTS.row());
    let items = schedule.items(worker);
    finish_set_up(pipeline.peers);

    let mut ring = Ring::new();
    if warp >= CONSUMER_WARPS {
        ptx::set_register_budget("dec", PRODUCER_REGISTERS);
        let producer = warp - CONSUMER_WARPS;
        for item in 0..items {
            let work = schedule.work(worker, item);
            let origin = work.place.origin + MatrixCoord::new(0, left);
            arguments.sources.produce(pipeline, memory, producer, &mut ring, &work, origin);
        }
        pipeline.drain(memory, producer, &mut ring);
    } else {
        ptx::set_register_budget("inc", CONSUMER_REGISTERS);
        sums.clear();
        for item in 0..items {
            let work = schedule.work(worker, item);
            #[unroll]
            for height in 0..HEIGHTS.len() {
                let rows = comptime![HEIGHTS[height]];
                if schedule.tile.row() == rows {
                    multiply(
                        &sums.narrowed(rows),
                        &arguments.descriptor,
                        pipeline,
                        memory,
                        &mut ring,
                        work.steps,
                        kernel.code,
                    );
                }
            }
            store(arguments, &sums, memory, &work, warp, left, kernel);
        }
    }
}

/// Sends a consumer's sums through the epilogue. The block's columns start at `left` in the worker's tile.
#[cube]
fn store(
    arguments: &Arguments,
    sums: &WarpgroupAccumulator,
    memory: SharedMemory,
    work: &Work,
    warp: usize,
    left: usize,
    #[comptime] kernel: MixedInput,
) {
    let (consumer, thread) = (warp / warpgroup::WARPS, ptx::fresh_thread_index());
    let turned = memory.slot(kernel.memory.turned, consumer);
    let rows =
        min(arguments.schedule.tile.row(), arguments.destination.extent.row() - work.place.origin.row());
    for top in range_stepped(0usize, rows, TURNED.row()) {
        let pairs = sums.subtile::<f32>(top / TURNED.row());
        #[unroll]
        for pair in 0..PAIRS {
            let column = own_column(thread, pair % 2, kernel.code) % TURNED.column();
            #[unroll]
            for element in 0..2usize {
                let address =
                    turned + ((pair_position(pair).column() + element) * PITCH + column) * SUM_BYTES;
                ptx::store_shared::<f32>(address, pairs.reader().get(pair).extract(element));
            }
        }
        sync_at(kernel.memory.consumer_barriers, consumer);
        #[unroll]
        for round in 0..TURNED.count() / ACCESS / warpgroup::THREADS {
            let first = (round * warpgroup::THREADS + thread % warpgroup::THREADS) * ACCESS;
            let (row, column) = (first / TURNED.column(), first % TURNED.column());
            let values =
                ptx::load_shared::<AlignedArray<f32, Access>>(turned + (row * PITCH + column) * SUM_BYTES);
            if top + row < rows {
                let at = MatrixCoord::new(top + row, left + consumer * TURNED.column() + column);
                arguments.destination.emit::<f32>(&arguments.partials, work, at, values);
            }
        }
        sync_at(kernel.memory.consumer_barriers, consumer);
    }
}

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, tiling: &MixedInputTiling) {
    let &Bindings { problem, device, distribution, operands, scales, slab, .. } = bindings;
    let (&MixedInputTiling { code, rows, blocks, boxes, stages }, memory) = (tiling, BlockMemory::default());
    let quantized = problem.quantized.as_ref().expect("its weights are quantized");
    let words = MappedSpec::new(problem.operand(Side::B), code.format.major, code.words(), code.swizzle());
    let arguments = ArgumentsLaunch {
        sources: SourcesLaunch {
            a: boxes.bind(problem.operand(Side::A), None, &operands[Side::A], slab, code.rows_offset()),
            words: words.readable(&operands[Side::B], slab),
            scales: ScalesLaunch::of(quantized, scales[0]),
            extent: MatrixCoord::new(problem.n, problem.k),
            code,
        },
        pipeline: TmaPipelineLaunch {
            first_stage: memory.first_stage,
            stage_bytes: stage_bytes(code, rows),
            loaded_bytes: code.word_bytes() + boxes.loaded_bytes(),
            stages,
            peers: blocks,
            readers: CONSUMER_WARPS,
            barriers: memory.stage_barriers,
        },
        schedule: distribution.argument(),
        descriptor: boxes.descriptor(),
        destination: bindings.destination(ACCESS),
        partials: bindings.partials(ACCESS),
    };
    let code = MixedInput { code, memory, shared_bytes: device.shared_memory };
    let kernel = Kernel::<Arguments, _> {
        cluster: CLUSTER,
        ..Kernel::new("kerf_mixed_input", THREADS, gemm::expand, code)
    };
    queue.launch(
        kernel,
        (distribution.workers * blocks).next_multiple_of(CLUSTER),
        bindings.is_huge,
        arguments,
    );
}
