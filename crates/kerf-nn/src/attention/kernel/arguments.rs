//! What a pass gets. A `Sequence` stands for an argument that may be absent.

use super::{
    code::{Code, GRADIENT, KEY, QUERY, VALUE},
    element::{column_step, corner, row_step, write},
    map::Map,
};
use cubecl::prelude::*;
use kerf_core::{
    arch::ptx,
    global::{Global, Mapped},
    warp::accumulator::{Accumulator, Pair, pair_of},
};
use kerf_layout::{Coord, MatrixCoord};

/// The places of the periods.
pub const MAP: usize = 0;
pub const BIAS: usize = 1;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    /// The operands, in the one form or the other.
    pub mapped: Sequence<Mapped>,
    pub operands: Sequence<Global>,
    pub sizes: Sizes,
    pub scoring: Scoring,
    /// For the queries' pass: forward's output, its gradient, and forward's statistics.
    pub given: Sequence<Global>,
    /// Forward writes these. The queries' pass writes backward's copy, in whole tiles, and the keys' pass reads that.
    pub statistics: Global,
    pub outputs: Sequence<Global>,
    /// For a pass that sums the bias's gradient.
    pub round: Sequence<Round>,
    /// For persistent blocks, the items of this launch.
    pub items: Sequence<usize>,
    #[cube(comptime)]
    pub code: Code,
}

#[derive(CubeType, CubeLaunch, Clone, Copy)]
pub struct Sizes {
    pub heads: usize,
    /// The heads of queries that share one of keys, and those that a block sums over.
    pub group: usize,
    pub summed_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub key_size: usize,
    pub value_size: usize,
    pub row_tiles: usize,
    /// The [steps](super::walk) of a row of tiles, and the low bits of one, which count columns.
    pub row_steps: usize,
    pub column_bits: usize,
    /// The blocks that share a row of tiles, and the most steps that each takes.
    pub splits: usize,
    pub steps: usize,
    pub first_block: usize,
}

/// A launch that has as many batches, heads and queries as the bias's gradient, so that no two blocks add to one element.
#[derive(CubeType, CubeLaunch)]
pub struct Round {
    /// Its first batch, its first head and its first query.
    pub batch: usize,
    pub head: usize,
    pub query: usize,
    pub heads: usize,
    pub row_tiles: usize,
    pub gradient: Global,
}

#[derive(CubeType, CubeLaunch)]
pub struct Scoring {
    /// The scale, and the soft cap.
    pub scale: f32,
    pub cap: f32,
    /// What a score of 1 is worth: the scale if scores are raw, and otherwise 1. The next two count in that.
    pub unit: f32,
    pub fill: f32,
    pub exposed: f32,
    /// Query number `q` sees the keys before number `q + lead`.
    pub lead: i32,
    /// 1 if each row has one more score, of zero.
    pub quiet: f32,
    /// What a row gets that has no finite score.
    pub empty: f32,
    /// A weight is kept if its random number is below the first, and then multiplied by the second.
    pub threshold: u32,
    pub factor: f32,
    pub map: Sequence<Map>,
    pub bias: Sequence<Global>,
    pub key: Sequence<Global>,
    /// Where they repeat, the batches of the map and those of the bias.
    pub periods: Sequence<usize>,
    /// Whether each row of scores starts at an even index.
    #[cube(comptime)]
    pub has_pairs: bool,
}

/// A tile of one head's scores.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Tile {
    pub batch: usize,
    /// The queries' head, and then the keys' head.
    pub head: usize,
    pub key_head: usize,
    pub origin: MatrixCoord,
}

/// What one block does.
#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Item {
    /// Its tile in the first column of its first head.
    pub first: Tile,
    pub split: usize,
    /// Which matrix of the outputs it writes.
    pub target: Coord<3>,
}

#[cube]
impl Tile {
    pub fn matrix(&self) -> Coord<3> {
        Coord::<3>::new(0, self.batch, self.head)
    }

    pub fn matrix_of(&self, #[comptime] operand: usize) -> Coord<3> {
        Coord::<3>::new(
            0,
            self.batch,
            if comptime![matches!(operand, KEY | VALUE)] { self.key_head } else { self.head },
        )
    }
}

#[cube]
impl Round {
    fn item(&self, block: usize, group: usize, #[comptime] code: Code) -> Item {
        let (row_tile, matrix) = (self.row_tiles - 1 - block % self.row_tiles, block / self.row_tiles);
        let (batch, head) = (self.batch + matrix / self.heads, self.head + matrix % self.heads);
        let origin = MatrixCoord::new(self.query + row_tile * comptime![code.rows()], 0);
        Item {
            first: Tile { batch, head, key_head: head / group, origin },
            split: 0usize,
            target: Coord::<3>::new(0, batch, head),
        }
    }
}

#[cube]
impl Arguments {
    /// Under a causal mask, the blocks with the most tiles come first.
    ///
    /// Where registers are short, each call finds it anew, so what only the last stores need takes no registers before them.
    pub fn item(&self) -> Item {
        self.item_of(0usize)
    }

    /// Whether a persistent block has an item for turn number `turn`.
    pub fn has_turn(&self, turn: usize) -> bool {
        CUBE_POS_X as usize + turn * (CUBE_COUNT_X as usize) < self.items[0usize]
    }

    pub fn item_of(&self, turn: usize) -> Item {
        let code = comptime![self.code];
        let sizes = &self.sizes;
        let own =
            if comptime![code.engine.is_chunked()] { CUBE_POS_X as usize } else { ptx::fresh_block_index() };
        let block = sizes.first_block + own + turn * CUBE_COUNT_X as usize;
        if comptime![code.sums_bias] {
            self.round[0usize].item(block, sizes.group, code)
        } else {
            let (number, rest) = (block % sizes.row_tiles, block / sizes.row_tiles);
            let row_tile =
                if comptime![code.is_transposed()] { number } else { sizes.row_tiles - 1 - number };
            let (split, first_head) = (rest % sizes.splits, rest / sizes.splits * sizes.summed_heads);
            let (batch, head) = (first_head / sizes.heads, first_head % sizes.heads);
            let origin = MatrixCoord::new(row_tile * comptime![code.rows()], 0);
            Item {
                first: Tile { batch, head, key_head: head / sizes.group, origin },
                split,
                target: Coord::<3>::new(split, batch, head / sizes.summed_heads),
            }
        }
    }

    /// The matrix that `tile` has in the [`MAP`] or in the [`BIAS`].
    pub fn matrix_in(&self, tile: Tile, #[comptime] which: usize) -> Coord<3> {
        let batch =
            if comptime![self.code.repeats] { tile.batch % self.scoring.periods[which] } else { tile.batch };
        Coord::<3>::new(0, batch, tile.head)
    }

    /// Whether `tile` has a key that is past the end, or in the future of one of its queries.
    pub fn cuts(&self, tile: Tile) -> bool {
        let code = comptime![self.code];
        let (row, column) = (tile.origin.row() as i32, tile.origin.column() as i32);
        if comptime![code.is_transposed()] {
            row + comptime![code.rows() as i32] > min(column + self.scoring.lead, self.sizes.keys as i32)
        } else {
            column + comptime![code.columns as i32] > min(row + self.scoring.lead, self.sizes.keys as i32)
        }
    }

    pub fn extent_of(&self, #[comptime] operand: usize) -> MatrixCoord {
        let sizes = &self.sizes;
        MatrixCoord::new(
            if comptime![matches!(operand, QUERY | GRADIENT)] { sizes.queries } else { sizes.keys },
            if comptime![matches!(operand, QUERY | KEY)] { sizes.key_size } else { sizes.value_size },
        )
    }

    /// Writes the block's rows of an output that has the extent of `operand`.
    pub fn store(
        &self,
        item: Item,
        sum: &Accumulator<f32>,
        #[comptime] output: usize,
        #[comptime] operand: usize,
    ) {
        let (extent, first) = (self.extent_of(operand), item.first.origin + corner(comptime![self.code]));
        #[unroll]
        for line in 0..comptime![2 * self.code.down] {
            let row = first.row() + comptime![row_step(line / 2, line % 2)];
            if row < extent.row() {
                #[unroll]
                for across in 0..comptime![sum.grid.contiguous()] {
                    let at = MatrixCoord::new(row, first.column() + comptime![column_step(across, 0)]);
                    let pair = pair_of::<f32>(sum.atoms.reader().at(across, line / 2), line % 2);
                    write::<Pair>(&self.outputs[output], item.target, at, extent.column(), pair);
                }
            }
        }
    }
}
