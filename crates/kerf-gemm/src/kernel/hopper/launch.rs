//! The arguments of the Hopper kernel.

use super::{
    body::{Arguments, ArgumentsLaunch, Hopper, gemm},
    tiling::HopperTiling,
};
use crate::{
    bindings::Bindings,
    kernel::roles::{CLUSTER, THREADS},
    mainloop::hopper::{ConsumerLaunch, widths},
    operand::{block_scales::BlockScales, matrix::MappedMatrixLaunch, patches::PatchesLaunch},
    problem::Patches,
};
use kerf_core::{
    Side,
    arch::LINE_BYTES,
    launch::{Kernel, Queue},
    pipeline::{boxes::Boxes, tma::TmaPipelineLaunch},
    warp::subtile::SUBTILE,
    warpgroup::{self, exchange::ExchangeLaunch},
};
use kerf_layout::MatrixCoord;

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, tiling: &HopperTiling) {
    let &Bindings { problem, device, distribution, operands, slab, .. } = bindings;
    let (memory, cluster, offsets) =
        (&tiling.memory, tiling.cluster(), [0, tiling.staged.row() * LINE_BYTES]);
    let [a, b] = Side::BOTH.map(|side| {
        let im2col = problem.patches_of(side).and_then(Patches::im2col);
        let tile =
            tiling.boxes[side].bind(problem.operand(side), im2col, &operands[side], slab, offsets[side]);
        MappedMatrixLaunch { tile, patches: PatchesLaunch::of(problem, side) }
    });
    // Split tiles that overlapped would round their sums differently.
    let overlap = if distribution.split_tiles == 0 { tiling.overlap } else { MatrixCoord::new(0, 0) };
    let arguments = ArgumentsLaunch {
        a,
        b,
        pipeline: TmaPipelineLaunch {
            first_stage: memory.stages.offset,
            stage_bytes: memory.stages.bytes,
            loaded_bytes: tiling.boxes.iter().map(Boxes::loaded_bytes).sum(),
            stages: tiling.stages,
            peers: cluster.count(),
            readers: tiling.consumers() * warpgroup::WARPS,
            barriers: memory.stage_barriers,
        },
        a_bytes: tiling.boxes[Side::A].loaded_bytes(),
        second_block: tiling.block * (cluster - MatrixCoord::new(1, 1)),
        blocks: tiling.pairing.blocks(),
        blocks_along_k: tiling.pairing.blocks_along_k(),
        schedule: distribution.argument(),
        last_origin: (distribution.grid - MatrixCoord::new(1, 1)) * distribution.tile - overlap,
        consumer: ConsumerLaunch {
            a: tiling.boxes[Side::A].descriptor(),
            b: tiling.boxes[Side::B].descriptor(),
            b_offset: offsets[Side::B],
            subtiles: tiling.block.column() / SUBTILE.column(),
            zero: 0,
            scales: BlockScales::bind(bindings.problem, bindings.scales).collect(),
            widths: widths(problem, tiling.math, tiling.holds_a, tiling.routes.is_light),
            math: tiling.math,
            majors: tiling.majors,
            holds_a: tiling.holds_a,
        },
        store: bindings.staged(&tiling.routes, memory.store, tiling.lookahead),
        exchange: ExchangeLaunch {
            first_buffer: memory.exchange.offset,
            buffer_bytes: memory.exchange.bytes,
            barriers: memory.exchange_barriers,
        },
        consumers: tiling.consumers(),
    };
    // Every tiling takes all the shared memory there is, so that they are one kernel.
    let code = Hopper {
        shared_bytes: device.shared_memory,
        turns: memory.turns,
        can_exchange: device.has_async_stores,
    };
    let kernel = Kernel::<Arguments, _> {
        cluster: CLUSTER,
        ..Kernel::new("kerf_hopper", THREADS, gemm::expand, code)
    };
    let blocks = (distribution.workers * tiling.pairing.blocks()).next_multiple_of(CLUSTER);
    queue.launch(kernel, blocks, bindings.is_huge, arguments);
}
