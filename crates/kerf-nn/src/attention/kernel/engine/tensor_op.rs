//! `cp.async` into a ring of stages, and `mma.sync` on fragments from `ldmatrix`.

use super::{multiplier::*, tf32};
use crate::attention::kernel::{
    arguments::{Arguments, Tile},
    code::{Code, STATISTICS_BYTES},
    statistics::Width,
};
use cubecl::prelude::*;
use kerf_core::{
    Major, Side,
    arch::{INSTRUCTIONS_PER_STAGE, LINE_BYTES, ptx},
    global::WIDEST_ACCESS,
    pipeline::multistage::{Multistage, Stages, TileCopy, copy_tile},
    shared::{SharedMemory, StagedTile},
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator, Pair, Reduction, across_quad},
        mma::{accumulate, load_unrounded, operand_fragment},
    },
};
use kerf_layout::{MatrixCoord, RowMajor};

#[derive(CubeType)]
pub struct TensorOp {
    memory: SharedMemory,
    pipeline: Multistage,
    /// The tiles that have been fetched, and released.
    fetched: usize,
    released: usize,
    #[cube(comptime)]
    code: Code,
}

#[cube]
impl Multiplier for TensorOp {
    fn holding(arguments: &Arguments, tile: Tile, #[comptime] code: Code) -> Self {
        let parts = comptime![code.memory()];
        let memory = SharedMemory::declare(parts.bytes);
        #[unroll]
        for pair in 0..comptime![code.pairs()] {
            let (operand, rows) = comptime![(code.held(pair), code.rows())];
            copy(arguments, tile, tile.origin.row(), memory.slot(parts.held, pair), operand, rows);
        }
        let pipeline = Multistage::new(memory, comptime![Stages { slots: parts.stages, count: code.stages }]);
        TensorOp { memory, pipeline, fetched: 0usize, released: 0usize, code }
    }

    fn hold(&mut self, _arguments: &Arguments, _tile: Tile) {
        comptime![assert!(self.code.is_persistent, "its blocks take one item each")];
    }

    fn fetch(&mut self, arguments: &Arguments, tile: Tile, is_live: bool) {
        let code = comptime![self.code];
        if is_live {
            let stage = self.pipeline.stage(self.fetched);
            #[unroll]
            for pair in 0..2usize {
                let address = stage + comptime![code.in_stage(pair)];
                copy(
                    arguments,
                    tile,
                    tile.origin.column(),
                    address,
                    comptime![code.streamed(pair)],
                    code.columns,
                );
            }
            if comptime![code.is_transposed()] {
                let column = UNIT_POS_X as usize;
                if column < code.columns {
                    let all = arguments.statistics.matrix::<f32, Width, RowMajor>(tile.matrix());
                    ptx::copy_async::<Vector<f32, Width>>(
                        stage + comptime![code.in_stage(2)] + column * STATISTICS_BYTES,
                        all.vector(all.offset(MatrixCoord::new(tile.origin.column() + column, 0))),
                        STATISTICS_BYTES,
                        STATISTICS_BYTES,
                    );
                }
            }
            self.fetched += 1;
        }
        self.pipeline.commit();
    }

    /// The rows' loads are committed with the first tile.
    fn wait_for_rows(&self) {}

    fn acquire(&mut self) {
        self.pipeline.wait_until_full();
    }

    fn release(&mut self) {
        self.released += 1;
    }

    fn multiply(
        &mut self,
        _arguments: &Arguments,
        _tile: Tile,
        scores: &mut Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let code = comptime![self.code];
        let (rows, left, right) =
            comptime![(code.warp_scores().row(), panel(code, code.rows()), panel(code, code.columns))];
        let first_row = UNIT_POS_X as usize / LANES * rows;
        let (held, streamed) = (self.memory.slot(comptime![code.memory().held], pair), self.streamed(pair));
        let mut a = operand_fragment(rows);
        let mut b = operand_fragment(code.columns);
        #[unroll]
        for panel in 0..comptime![code.panels()] {
            let held = held + comptime![panel * left.bytes()];
            let streamed = streamed + comptime![panel * right.bytes()];
            #[unroll]
            for instruction in 0..INSTRUCTIONS_PER_STAGE {
                load_unrounded(&mut a, held, first_row, rows, instruction, Side::A, left);
                load_unrounded(&mut b, streamed, 0usize, code.columns, instruction, Side::B, right);
                if comptime![code.dtype.is_half()] {
                    accumulate::<f32>(scores, &a, &b, comptime![code.math()]);
                } else {
                    tf32::multiply(scores, &a, &b, code);
                }
            }
        }
    }

    fn accumulate(
        &mut self,
        _arguments: &Arguments,
        _tile: Tile,
        sum: &mut Accumulator<f32>,
        weights: &Accumulator<f32>,
        #[comptime] pair: usize,
    ) {
        let code = comptime![self.code];
        if comptime![code.dtype.is_half()] {
            accumulate_halves(sum, weights, self.streamed(pair), code);
        } else {
            tf32::accumulate(sum, weights, self.streamed(pair), code);
        }
    }

    fn finish_scores(&self, _scores: &mut Accumulator<f32>, #[comptime] _pair: usize) {}

    fn read_sum(&self, _sum: &mut Accumulator<f32>, #[comptime] _pair: usize) {}

    fn write_sum(&self, _sum: &Accumulator<f32>, #[comptime] _pair: usize) {}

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
impl TensorOp {
    fn streamed(&self, #[comptime] pair: usize) -> usize {
        self.pipeline.stage(self.released) + comptime![self.code.in_stage(pair)]
    }
}

#[cube]
fn accumulate_halves(
    sum: &mut Accumulator<f32>,
    weights: &Accumulator<f32>,
    streamed: usize,
    #[comptime] code: Code,
) {
    let width = comptime![code.panel()];
    // The same panels, now with the product's K across their lines.
    let (math, turned) = comptime![(code.math(), StagedTile { major: Major::MN, ..panel(code, width) })];
    let mut part = operand_fragment(width);
    let mut b = operand_fragment(code.head);
    #[unroll]
    for instruction in 0..comptime![code.columns / math.depth()] {
        let mut whole = b.writer();
        #[unroll]
        for panel in 0..comptime![code.panels()] {
            let address = streamed + comptime![panel * code.columns * LINE_BYTES];
            load_unrounded(&mut part, address, 0usize, width, instruction, Side::B, turned);
            #[unroll]
            for access in 0..comptime![width / ATOM.row()] {
                whole.push(part.reader().get(access));
            }
        }
        accumulate::<f32>(sum, &weights.as_operand(instruction, math), &b, math);
    }
}

fn panel(code: Code, rows: usize) -> StagedTile {
    StagedTile { rows, major: Major::K, math: code.math() }
}

/// Starts to copy `rows` rows of an operand, a panel after another.
#[cube]
fn copy(
    arguments: &Arguments,
    tile: Tile,
    first_row: usize,
    address: usize,
    #[comptime] operand: usize,
    #[comptime] rows: usize,
) {
    let code = comptime![arguments.code];
    let define!(T) = comptime![code.dtype.element()];
    let how = comptime![TileCopy {
        tile: panel(code, rows),
        threads: code.threads(),
        access_bytes: WIDEST_ACCESS,
        is_interior: false
    }];
    let (matrix, extent) = (tile.matrix_of(operand), arguments.extent_of(operand));
    #[unroll]
    for panel in 0..comptime![code.panels()] {
        copy_tile::<T, RowMajor>(
            arguments.operands[operand].matrix::<T, Const<1>, RowMajor>(matrix),
            extent,
            MatrixCoord::new(first_row, panel * comptime![code.panel()]),
            address + comptime![panel * how.tile.bytes()],
            how,
        );
    }
}
