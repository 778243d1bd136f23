//! The arguments of the Hopper kernel.

use super::{
    body::{ArgumentsLaunch, CLUSTER, Hopper},
    tiling::HopperTiling,
};
use crate::{
    bindings::Bindings,
    mainloop::hopper::{ConsumerLaunch, widths},
    operand::{matrix::MappedMatrixLaunch, patches::PatchesLaunch},
    problem::{Patches, Problem},
    schedule::Distribution,
    store::staged::spec::StagedSpec,
};
use kerf_core::{
    Device, Major, Side,
    arch::LINE_BYTES,
    launch::Queue,
    pipeline::{boxes::Boxes, tile_load::TileLoadSpec, tma::TmaPipelineLaunch},
    warp::subtile::SUBTILE,
    warpgroup::{self, DescriptorSpec, exchange::ExchangeLaunch},
};
use kerf_layout::MatrixCoord;

#[derive(Debug)]
pub(crate) struct Spec {
    kernel: Hopper,
    tiling: HopperTiling,
    distribution: Distribution,
    last_origin: MatrixCoord,
    loads: [TileLoadSpec; 2],
    descriptors: [DescriptorSpec; 2],
    b_offset: usize,
    majors: [Major; 2],
    widths: Vec<usize>,
    store: StagedSpec,
}

impl Spec {
    pub fn new(
        problem: &Problem,
        device: &Device,
        tiling: &HopperTiling,
        distribution: Distribution,
    ) -> Self {
        let offsets = [0, tiling.staged.row() * LINE_BYTES];
        // Split tiles that overlapped would round their sums differently.
        let overlap = if distribution.split_tiles == 0 { tiling.overlap } else { MatrixCoord::new(0, 0) };
        Self {
            // Every tiling takes all there is, so that they are one kernel.
            kernel: Hopper {
                shared_bytes: device.shared_memory,
                barriers: tiling.memory.roles,
                can_exchange: device.has_async_stores,
            },
            tiling: tiling.clone(),
            distribution,
            last_origin: (distribution.grid - MatrixCoord::new(1, 1)) * distribution.tile - overlap,
            loads: Side::BOTH.map(|side| {
                let (operand, boxes) = (problem.operand(side), tiling.boxes[side]);
                match problem.patches_of(side).and_then(Patches::im2col) {
                    Some(im2col) => TileLoadSpec::of_patches(operand, &im2col, boxes, offsets[side]),
                    None => TileLoadSpec::new(operand, boxes, offsets[side]),
                }
            }),
            descriptors: tiling.boxes.map(|boxes| boxes.descriptor()),
            b_offset: offsets[Side::B],
            majors: problem.majors(),
            widths: widths(tiling.math, tiling.routes.is_light),
            store: StagedSpec::new(
                problem,
                device,
                &tiling.routes,
                tiling.memory.store,
                tiling.lookahead,
                distribution.tile,
            ),
        }
    }

    pub fn launch(&self, queue: &mut Queue, bindings: &Bindings) {
        let (tiling, cluster) = (&self.tiling, self.tiling.cluster());
        let [a, b] = Side::BOTH.map(|side| MappedMatrixLaunch {
            tile: self.loads[side].bind(&bindings.operands[side], bindings.slab),
            patches: PatchesLaunch::of(bindings.problem, side),
        });
        let arguments = ArgumentsLaunch {
            a,
            b,
            pipeline: TmaPipelineLaunch {
                first_stage: tiling.memory.stages.offset,
                stage_bytes: tiling.memory.stages.bytes,
                loaded_bytes: tiling.boxes.iter().map(Boxes::loaded_bytes).sum(),
                stages: tiling.stages,
                peers: cluster.count(),
                readers: tiling.consumers() * warpgroup::WARPS,
                barriers: tiling.memory.stage_barriers,
            },
            second_block: tiling.block * (cluster - MatrixCoord::new(1, 1)),
            blocks: tiling.pairing.blocks(),
            blocks_along_k: tiling.pairing.blocks_along_k(),
            schedule: self.distribution.argument(),
            last_origin: self.last_origin,
            consumer: ConsumerLaunch {
                a: self.descriptors[Side::A].argument(),
                b: self.descriptors[Side::B].argument(),
                b_offset: self.b_offset,
                subtiles: tiling.block.column() / SUBTILE.column(),
                widths: self.widths.clone(),
                math: tiling.math,
                majors: self.majors,
            },
            store: self.store.bind(bindings),
            exchange: ExchangeLaunch {
                first_buffer: tiling.memory.exchange.offset,
                buffer_bytes: tiling.memory.exchange.bytes,
                barriers: tiling.memory.exchange_barriers,
            },
            consumers: tiling.consumers(),
        };
        let blocks = (self.distribution.workers * tiling.pairing.blocks()).next_multiple_of(CLUSTER);
        queue.launch(self.kernel, blocks, bindings.is_huge, arguments);
    }
}
