//! Attention on `cp.async` and `mma.sync`. Each of four warps takes 16 queries.

use crate::softmax::{SIZE, Softmax};
use cubecl::prelude::*;
use half::bf16;
use kerf_core::{
    Major, Side,
    arch::{INSTRUCTIONS_PER_STAGE, Math},
    global::Global,
    launch::Kernel,
    pipeline::multistage::{Multistage, Stages, TileCopy, copy_tile},
    shared::{Allocator, SharedMemory, StagedTile, TILE_ALIGNMENT},
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator},
        mma::{accumulate, load_operand, operand_fragment},
    },
};
use kerf_layout::{ColumnMajor, Coord, MatrixCoord, RowMajor};

const THREADS: usize = 4 * LANES;
const STAGES: usize = 3;
const ALONG_HEAD: StagedTile = StagedTile { rows: SIZE, major: Major::K, math: Math::Bf16 };
/// As the B of the second product, the values' rows run along the head and their K along the keys.
const VALUES: StagedTile = StagedTile { major: Major::MN, ..ALONG_HEAD };

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    pub queries: Global,
    pub keys: Global,
    pub values: Global,
    pub output: Global,
    pub steps: usize,
}

fn copy(tile: StagedTile) -> TileCopy {
    TileCopy { tile, threads: THREADS, access_bytes: 16 }
}

#[cube]
fn fill(arguments: &Arguments, pipeline: &Multistage, step: usize) {
    let (batch, length) = (Coord::<3>::new(0, 0, 0), arguments.steps * SIZE);
    copy_tile::<bf16, RowMajor>(
        arguments.keys.matrix::<bf16, Const<1>, RowMajor>(batch),
        MatrixCoord::new(length, SIZE),
        MatrixCoord::new(step * SIZE, 0),
        pipeline.stage(step),
        comptime![copy(ALONG_HEAD)],
    );
    copy_tile::<bf16, ColumnMajor>(
        arguments.values.matrix::<bf16, Const<1>, ColumnMajor>(batch),
        MatrixCoord::new(SIZE, length),
        MatrixCoord::new(0, step * SIZE),
        pipeline.stage(step) + comptime![ALONG_HEAD.bytes()],
        comptime![copy(VALUES)],
    );
    pipeline.commit();
}

#[cube]
fn attention(arguments: &Arguments) {
    let (queries, stages, bytes) = comptime! {{
        let mut allocator = Allocator::default();
        let queries = allocator.slots(1, ALONG_HEAD.bytes(), TILE_ALIGNMENT);
        (queries, Stages::reserve(&mut allocator, STAGES, ALONG_HEAD.bytes() + VALUES.bytes()), allocator.bytes())
    }};
    let memory = SharedMemory::declare(bytes);
    let (queries, pipeline) = (memory.slot(queries, 0usize), Multistage::new(memory, stages));
    copy_tile::<bf16, RowMajor>(
        arguments.queries.matrix::<bf16, Const<1>, RowMajor>(Coord::<3>::new(0, 0, 0)),
        MatrixCoord::new(SIZE, SIZE),
        MatrixCoord::new(0, 0),
        queries,
        comptime![copy(ALONG_HEAD)],
    );
    for step in 0..STAGES - 1 {
        fill(arguments, &pipeline, step);
    }

    let first_row = UNIT_POS_X as usize / LANES * ATOM.row();
    let extent = comptime![MatrixCoord::new(ATOM.row(), SIZE)];
    let mut output = Accumulator::<f32>::new(extent);
    let mut softmax = Softmax::new();
    for step in 0..arguments.steps {
        pipeline.wait_until_full();
        fill(arguments, &pipeline, step + STAGES - 1);
        let mut a = operand_fragment(ATOM.row());
        let mut b = operand_fragment(SIZE);

        let mut scores = Accumulator::<f32>::new(extent);
        #[unroll]
        for instruction in 0..INSTRUCTIONS_PER_STAGE {
            load_operand(&mut a, queries, first_row, ATOM.row(), instruction, Side::A, ALONG_HEAD);
            load_operand(&mut b, pipeline.stage(step), 0usize, SIZE, instruction, Side::B, ALONG_HEAD);
            accumulate::<f32>(&mut scores, &a, &b, Math::Bf16);
        }
        softmax.update(&mut scores, &mut output);
        let values = pipeline.stage(step) + comptime![ALONG_HEAD.bytes()];
        #[unroll]
        for instruction in 0..INSTRUCTIONS_PER_STAGE {
            load_operand(&mut b, values, 0usize, SIZE, instruction, Side::B, VALUES);
            accumulate::<f32>(&mut output, &scores.as_operand(instruction, Math::Bf16), &b, Math::Bf16);
        }
    }
    pipeline.drain();
    softmax.store(&mut output, &arguments.output);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention;

impl Kernel for Attention {
    const NAME: &'static str = "attention_on_mma";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        THREADS
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        attention::expand(scope, arguments)
    }
}
