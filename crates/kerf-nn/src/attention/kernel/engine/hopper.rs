//! TMA into a ring of stages, and `wgmma` on them. A tile takes only a few boxes, so one thread of the first warp loads
//! them between its products, and no warp is set aside for that.

use super::multiplier::*;
use crate::attention::kernel::{
    arguments::{Arguments, Tile},
    code::{Code, STATISTICS_BYTES},
    statistics::Width,
};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{INSTRUCTION_BYTES, INSTRUCTIONS_PER_STAGE, LINE_BYTES, ptx},
    shared::{SharedMemory, Slots},
    warp::{
        LANES,
        accumulator::{Accumulator, Pair, Reduction, Words, across_quad},
    },
    warpgroup::{self, Descriptor, DescriptorLaunch, WarpgroupAccumulator},
};
use kerf_layout::{Fragment, MatrixCoord, PitchLinearCoord, RowMajor};

/// The names of the registers of each pair's products.
const SCORES: [&str; 2] = ["first_scores", "second_scores"];
const SUMS: [&str; 2] = ["first_sum", "second_sum"];

#[derive(CubeType)]
pub struct Hopper {
    memory: SharedMemory,
    warp: usize,
    /// The times that the held rows have been replaced.
    holds: usize,
    /// The tiles that have been fetched, and released.
    fetched: usize,
    released: usize,
    scores: Sequence<WarpgroupAccumulator>,
    sums: Sequence<WarpgroupAccumulator>,
    #[cube(comptime)]
    code: Code,
}

#[cube]
impl Multiplier for Hopper {
    fn holding(arguments: &Arguments, tile: Tile, #[comptime] code: Code) -> Self {
        let parts = comptime![code.memory()];
        let memory = SharedMemory::declare(parts.bytes);
        let mut scores = Sequence::<WarpgroupAccumulator>::new();
        let mut sums = Sequence::<WarpgroupAccumulator>::new();
        #[unroll]
        for pair in 0..2usize {
            let own = WarpgroupAccumulator::declare(comptime![SCORES[pair]], code.columns);
            // Before CUDA 13, `ptxas` serialises products into registers that it takes for undefined.
            own.clear();
            scores.push(own);
            let sum = WarpgroupAccumulator::declare(comptime![SUMS[pair]], code.head);
            sum.clear();
            sums.push(sum);
        }

        // The shuffle shows the compiler that this is the same for the whole warp.
        let warp = plane_shuffle(UNIT_POS_X / LANES as u32, 0u32) as usize;
        if warp == 0 {
            if ptx::elect() {
                ptx::mbarrier_init(memory.slot(parts.full, code.stages), 1usize);
                #[unroll]
                for stage in 0..code.stages {
                    ptx::mbarrier_init(memory.slot(parts.full, stage), 1usize);
                    ptx::mbarrier_init(memory.slot(parts.empty, stage), code.warps);
                }
                ptx::fence_for_tma();
                load_held(arguments, tile, memory);
            }
        }
        sync_cube();
        Hopper { memory, warp, holds: 0usize, fetched: 0usize, released: 0usize, scores, sums, code }
    }

    fn hold(&mut self, arguments: &Arguments, tile: Tile) {
        sync_cube();
        if self.warp == 0 {
            if ptx::elect() {
                load_held(arguments, tile, self.memory);
            }
            sync_plane();
        }
        self.holds += 1;
    }

    fn fetch(&mut self, arguments: &Arguments, tile: Tile, is_live: bool) {
        let (code, parts) = comptime![(self.code, self.code.memory())];
        if is_live {
            if self.warp == 0 {
                if ptx::elect() {
                    let (slot, lap) = (self.fetched % code.stages, self.fetched / code.stages);
                    let (stage, full) =
                        (self.memory.slot(parts.stages, slot), self.memory.slot(parts.full, slot));
                    // On the first lap this waits for the lap before it, which counts as complete.
                    ptx::mbarrier_wait(self.memory.slot(parts.empty, slot), (lap + 1) % 2);
                    ptx::mbarrier_expect(full, comptime![code.stage_bytes()]);
                    #[unroll]
                    for pair in 0..2usize {
                        let (operand, offset) = comptime![(code.streamed(pair), code.in_stage(pair))];
                        load(
                            arguments,
                            tile,
                            tile.origin.column(),
                            stage + offset,
                            full,
                            operand,
                            code.columns,
                        );
                    }
                    if comptime![code.is_transposed()] {
                        let all = arguments.statistics.matrix::<f32, Width, RowMajor>(tile.matrix());
                        ptx::bulk_load::<Vector<f32, Width>>(
                            all.vector(all.offset(MatrixCoord::new(tile.origin.column(), 0))),
                            stage + comptime![code.in_stage(2)],
                            full,
                            code.columns * STATISTICS_BYTES,
                        );
                    }
                }
                sync_plane();
            }
            self.fetched += 1;
        }
    }

    fn wait_for_rows(&self) {
        let code = comptime![self.code];
        ptx::mbarrier_wait(self.memory.slot(comptime![code.memory().full], code.stages), self.holds % 2);
    }

    fn acquire(&mut self) {
        let lap = self.released / comptime![self.code.stages];
        ptx::mbarrier_wait(self.oldest(comptime![self.code.memory().full]), lap % 2);
    }

    fn release(&mut self) {
        ptx::wgmma_wait(0usize);
        // The keys' pass has read this stage's statistics with plain loads, and a bulk copy will overwrite them.
        if comptime![self.code.is_transposed()] {
            ptx::fence_for_tma();
        }
        if ptx::elect() {
            ptx::mbarrier_arrive(self.oldest(comptime![self.code.memory().empty]));
        }
        self.released += 1;
    }

    fn multiply(
        &mut self,
        _arguments: &Arguments,
        _tile: Tile,
        _scores: &mut Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let code = comptime![self.code];
        let descriptor = Descriptor::fixed(comptime![panels(code, Major::K)]);
        let own_rows = self.warp / warpgroup::WARPS * comptime![warpgroup::ROWS * LINE_BYTES];
        let held = descriptor.start(self.memory.slot(comptime![code.memory().held], pair) + own_rows);
        let streamed = descriptor.start(self.streamed(pair));
        ptx::wgmma_fence();
        #[unroll]
        for step in 0..comptime![code.head / code.math().depth()] {
            self.scores[pair].multiply(
                descriptor.further(held, comptime![along_head(step, code.rows())]),
                descriptor.further(streamed, comptime![along_head(step, code.columns)]),
                step.runtime(),
                comptime![code.math()],
                comptime![[Major::K; 2]],
            );
        }
        ptx::wgmma_commit();
    }

    fn accumulate(
        &mut self,
        _arguments: &Arguments,
        _tile: Tile,
        _sum: &mut Accumulator<f32>,
        weights: &Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let (code, math) = comptime![(self.code, self.code.math())];
        let descriptor = Descriptor::fixed(comptime![panels(code, Major::MN)]);
        let streamed = descriptor.start(self.streamed(pair));
        let mut operands = Sequence::<Fragment<u32, Words>>::new();
        #[unroll]
        for step in 0..comptime![code.columns / math.depth()] {
            operands.push(weights.as_operand(step, math));
        }
        ptx::wgmma_fence();
        #[unroll]
        for step in 0..operands.len() {
            let b = descriptor.further(streamed, comptime![step * math.depth() * LINE_BYTES]);
            self.sums[pair].multiply_from_registers(&operands[step], b, 1usize, math, Major::MN);
        }
        ptx::wgmma_commit();
    }

    fn finish_scores(&self, scores: &mut Accumulator<f32>, #[comptime] pair: usize) {
        ptx::wgmma_wait(0usize);
        self.scores[pair].read_into::<f32>(scores);
    }

    fn read_sum(&self, sum: &mut Accumulator<f32>, #[comptime] pair: usize) {
        self.sums[pair].read_into::<f32>(sum);
    }

    fn write_sum(&self, sum: &Accumulator<f32>, #[comptime] pair: usize) {
        self.sums[pair].write::<f32>(sum);
    }

    fn statistics(&self, _arguments: &Arguments, _tile: Tile, column: usize) -> Vector<f32, Width> {
        ptx::load_shared::<Vector<f32, Width>>(self.streamed(2usize) + column * STATISTICS_BYTES)
    }

    fn across_quad(
        &mut self,
        shares: Vector<f32, Pair>,
        #[comptime] reduction: Reduction,
    ) -> Vector<f32, Pair> {
        across_quad::<f32>(shares, reduction)
    }

    fn any(&mut self, condition: bool) -> bool {
        ptx::barrier_any(condition)
    }
}

#[cube]
impl Hopper {
    fn streamed(&self, #[comptime] pair: usize) -> usize {
        self.oldest(comptime![self.code.memory().stages]) + comptime![self.code.in_stage(pair)]
    }

    /// The one of `slots` that belongs to the oldest stage.
    fn oldest(&self, #[comptime] slots: Slots) -> usize {
        self.memory.slot(slots, self.released % comptime![self.code.stages])
    }
}

/// For a product whose K runs along the lines of the panels, or across those of a streamed operand.
fn panels(code: Code, major: Major) -> DescriptorLaunch {
    DescriptorLaunch::of(major, code.math(), LINE_BYTES, (code.columns * LINE_BYTES, 0))
}

/// Where instruction number `step` starts, in panels of `rows`.
fn along_head(step: usize, rows: usize) -> usize {
    step / INSTRUCTIONS_PER_STAGE * rows * LINE_BYTES + step % INSTRUCTIONS_PER_STAGE * INSTRUCTION_BYTES
}

/// One thread starts to load the rows that the block holds.
#[cube]
fn load_held(arguments: &Arguments, tile: Tile, memory: SharedMemory) {
    let (code, parts) = comptime![(arguments.code, arguments.code.memory())];
    let has_rows = memory.slot(parts.full, code.stages);
    ptx::mbarrier_expect(has_rows, comptime![code.pairs() * parts.held.bytes]);
    #[unroll]
    for pair in 0..comptime![code.pairs()] {
        let (operand, rows) = comptime![(code.held(pair), code.rows())];
        load(arguments, tile, tile.origin.row(), memory.slot(parts.held, pair), has_rows, operand, rows);
    }
}

/// Starts to load `rows` rows of an operand, a box for each panel.
#[cube]
fn load(
    arguments: &Arguments,
    tile: Tile,
    first_row: usize,
    address: usize,
    barrier: usize,
    #[comptime] operand: usize,
    #[comptime] rows: usize,
) {
    let source = &arguments.mapped[operand];
    let matrix = tile.matrix_of(operand) * source.moves;
    #[unroll]
    for panel in 0..comptime![arguments.code.panels()] {
        let at = PitchLinearCoord::new(panel * comptime![arguments.code.panel()], first_row);
        ptx::tma_load(&source.map, matrix, at, address + panel * rows * LINE_BYTES, barrier, false);
    }
}
