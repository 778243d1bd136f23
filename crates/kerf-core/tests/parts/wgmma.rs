//! Attention on TMA and `wgmma`: one warpgroup multiplies, and one more warp loads. Each stage holds all three tiles.

use crate::softmax::{SIZE, Softmax};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{INSTRUCTIONS_PER_STAGE, Math, ptx},
    global::Global,
    launch::Kernel,
    pipeline::{ring::Ring, tile_load::TileLoad, tma::TmaPipeline},
    shared::SharedMemory,
    warp::{LANES, accumulator::Words},
    warpgroup::{self, Descriptor, WarpgroupAccumulator},
};
use kerf_layout::{Coord, Fragment, MatrixCoord};

#[derive(CubeType, CubeLaunch)]
pub struct Operand {
    pub load: TileLoad,
    pub descriptor: Descriptor,
}

#[cube]
impl Operand {
    fn at(&self, stage: usize, #[comptime] instruction: usize) -> u64 {
        self.descriptor.at(self.descriptor.start(stage + self.load.offset), instruction)
    }
}

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub queries: Operand,
    pub keys: Operand,
    pub values: Operand,
    pub output: Global,
    pub pipeline: TmaPipeline,
    pub steps: usize,
}

#[cube]
fn attention(arguments: &Arguments, #[comptime] shared_bytes: usize) {
    let (memory, pipeline) = (SharedMemory::declare(shared_bytes), &arguments.pipeline);
    let scores = WarpgroupAccumulator::declare("scores", SIZE);
    let output = WarpgroupAccumulator::declare("output", SIZE);
    let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;
    if warp == 0 {
        if ptx::elect() {
            pipeline.init(memory, 0usize, 1usize);
        }
    }
    ptx::fence_mbarrier_init();
    sync_cube();

    let mut ring = Ring::new();
    if warp == warpgroup::WARPS {
        if ptx::elect() {
            let batch = Coord::<3>::new(0, 0, 0);
            for step in 0..arguments.steps {
                let stage = pipeline.acquire(memory, &ring);
                arguments.queries.load.issue(batch, MatrixCoord::new(0, 0), &stage);
                arguments.keys.load.issue(batch, MatrixCoord::new(step * SIZE, 0), &stage);
                arguments.values.load.issue(batch, MatrixCoord::new(0, step * SIZE), &stage);
                ring.advance(pipeline.stages);
            }
        }
    } else {
        let mut softmax = Softmax::new();
        output.clear();
        for _ in 0..arguments.steps {
            let stage = pipeline.stage(memory, ring.slot);
            pipeline.wait_until_full(memory, &ring);
            ptx::wgmma_fence();
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                let (a, b) =
                    (arguments.queries.at(stage, instruction), arguments.keys.at(stage, instruction));
                scores.multiply(a, b, instruction.runtime(), Math::Bf16, comptime![[Major::K; 2]]);
            }
            ptx::wgmma_commit();
            ptx::wgmma_wait(0usize);

            let mut weights = scores.read::<f32>();
            let mut rows = output.read::<f32>();
            softmax.update(&mut weights, &mut rows);
            output.write::<f32>(&rows);
            let mut operands = Sequence::<Fragment<u32, Words>>::new();
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                operands.push(weights.as_operand(instruction, Math::Bf16));
            }

            ptx::wgmma_fence();
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                let b = arguments.values.at(stage, instruction);
                output.multiply_from_registers(&operands[instruction], b, 1usize, Math::Bf16, Major::MN);
            }
            ptx::wgmma_commit();
            ptx::wgmma_wait(0usize);
            pipeline.release(memory, ring.slot, true);
            ring.advance(pipeline.stages);
        }
        softmax.store(&mut output.read::<f32>(), &arguments.output);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub shared_bytes: usize,
}

impl Kernel for Attention {
    const NAME: &'static str = "attention_on_wgmma";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        warpgroup::THREADS + LANES
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        attention::expand(scope, arguments, self.shared_bytes)
    }
}
