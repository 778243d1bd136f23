//! All that is compiled into a pass. Lengths, strides and scalars are its arguments.

use kerf_core::{
    DType,
    arch::{LINE_BYTES, Math},
    shared::{Allocator, Slots, TILE_ALIGNMENT},
    warp::{LANES, accumulator::ATOM},
};
use kerf_layout::MatrixCoord;

/// The places of the operands. The first two meet in the scores, and the others in the gradient of the weights.
pub const QUERY: usize = 0;
pub const KEY: usize = 1;
pub const VALUE: usize = 2;
pub const GRADIENT: usize = 3;

/// The statistics of one query.
pub const STATISTICS_BYTES: usize = 16;

/// The instructions that attention runs on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Engine {
    /// Multiply-adds, on any device and for any strides.
    Simt,
    /// `mma.sync` on f32 at any strides, from Ampere on.
    Tf32,
    /// `cp.async` and `mma.sync` on aligned rows, from Ampere on.
    TensorOp,
    /// TMA and `wgmma` on 16 bits.
    Hopper,
}

impl Engine {
    /// Whether it stages chunks of f32 for each product.
    pub(crate) fn is_chunked(self) -> bool {
        matches!(self, Self::Simt | Self::Tf32)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pass {
    Forward,
    Queries,
    /// With whether it sums the keys' gradient, and the values'.
    Keys([bool; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub pass: Pass,
    pub engine: Engine,
    pub dtype: DType,
    pub warps: usize,
    /// The rows of atoms that each warp has.
    pub down: usize,
    pub columns: usize,
    pub stages: usize,
    /// The blocks that share a multiprocessor.
    pub blocks: usize,
    /// Whether a block may take several items in turn.
    pub is_persistent: bool,
    /// What both head sizes are padded to.
    pub head: usize,
    /// Whether scores stay unscaled products. The scale is then a part of the exponent's factor.
    pub is_raw: bool,
    /// Whether tensor cores get each f32 as the sum of two TF32, and not rounded to one.
    pub splits_f32: bool,
    pub has_cap: bool,
    pub has_masks: bool,
    pub masks_hide_bias: bool,
    /// Whether a mask or the bias repeats along the batch.
    pub repeats: bool,
    /// Whether it adds the scores' gradient to that of the bias.
    pub sums_bias: bool,
}

/// A block's shared memory, unless it is chunked. A stage has the streamed operands, and then the columns' statistics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Memory {
    pub held: Slots,
    pub stages: Slots,
    /// For each stage, and one more for what is held.
    pub full: Slots,
    pub empty: Slots,
    pub bytes: usize,
}

impl Code {
    pub fn threads(self) -> usize {
        self.warps * LANES
    }

    pub fn rows(self) -> usize {
        self.warps * self.down * ATOM.row()
    }

    /// A warp's part of a tile of scores.
    pub fn warp_scores(self) -> MatrixCoord {
        MatrixCoord::new(self.down * ATOM.row(), self.columns)
    }

    /// A warp's part of a result.
    pub fn warp_sum(self) -> MatrixCoord {
        MatrixCoord::new(self.down * ATOM.row(), self.head)
    }

    /// The atoms along a row of scores.
    pub fn across(self) -> usize {
        self.columns / ATOM.column()
    }

    /// Whether rows are keys, and columns queries.
    pub fn is_transposed(self) -> bool {
        matches!(self.pass, Pass::Keys(_))
    }

    /// How many *pairs* of a held and a streamed operand it multiplies.
    pub fn pairs(self) -> usize {
        if matches!(self.pass, Pass::Forward | Pass::Keys([false, _])) { 1 } else { 2 }
    }

    /// Whether it sums multiples of the streamed operand of `pair`.
    pub fn sums(self, pair: usize) -> bool {
        match self.pass {
            Pass::Forward => pair == 1,
            Pass::Queries => pair == 0,
            Pass::Keys(sums) => sums[pair],
        }
    }

    pub fn held(self, pair: usize) -> usize {
        [[QUERY, KEY], [GRADIENT, VALUE]][pair][usize::from(self.is_transposed())]
    }

    pub fn streamed(self, pair: usize) -> usize {
        [[KEY, QUERY], [VALUE, GRADIENT]][pair][usize::from(self.is_transposed())]
    }

    /// The tiles that are on their way while one is used. On Hopper a stage is left over, so that one warpgroup can
    /// be a tile behind another, and multiply while that one exponentiates.
    pub fn lookahead(self) -> usize {
        self.stages.saturating_sub(if self.engine == Engine::Hopper { 2 } else { 1 }).max(1)
    }

    /// The lanes that can exchange values without shared memory.
    pub fn lanes(self) -> usize {
        if self.engine.is_chunked() { 1 } else { LANES }
    }

    pub fn math(self) -> Math {
        match self.dtype {
            DType::F32 => Math::Tf32,
            DType::F16 => Math::F16,
            _ => Math::Bf16,
        }
    }

    /// On tensor cores an operand lies in shared memory as panels this wide.
    pub fn panel(self) -> usize {
        self.math().stage_depth()
    }

    pub fn panels(self) -> usize {
        self.head.div_ceil(self.panel())
    }

    /// Where the streamed operand of `pair` starts in a stage. The statistics count as a third.
    pub fn in_stage(self, pair: usize) -> usize {
        pair * self.panels() * self.columns * LINE_BYTES
    }

    pub fn stage_bytes(self) -> usize {
        self.in_stage(2) + if self.is_transposed() { self.columns * STATISTICS_BYTES } else { 0 }
    }

    pub fn memory(self) -> Memory {
        let mut allocator = Allocator::default();
        Memory {
            held: allocator.slots(self.pairs(), self.panels() * self.rows() * LINE_BYTES, TILE_ALIGNMENT),
            stages: allocator.slots(
                self.stages,
                self.stage_bytes().next_multiple_of(TILE_ALIGNMENT),
                TILE_ALIGNMENT,
            ),
            full: allocator.mbarriers(self.stages + 1),
            empty: allocator.mbarriers(self.stages),
            bytes: allocator.bytes(),
        }
    }
}
