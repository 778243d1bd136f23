//! Which tiles a block visits. A *step* counts the tiles of its row, head after head. Each head starts
//! at a multiple of a power of two, which spares a division.
//!
//! The lanes of a warp each judge one of the next steps, so a long run of closed tiles costs little. Every warp comes
//! to the same answers by itself.

use super::{
    arguments::{Arguments, Item, MAP, Tile},
    element::read,
    engine::{Multiplier, MultiplierExpand},
    map::{GRAIN, HAS_CHANGED, HAS_OPEN},
    statistics::{IS_EXPOSED, WIDTH, Width},
};
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

/// A *visit* is twice a step, plus 1 if the tile is *mixed*: some of its scores are restricted. This is none.
const END: u32 = u32::MAX;

#[derive(CubeType)]
pub struct Walk {
    item: Item,
    /// Whether it wants the tiles that have an open score, and the others.
    wants_open: bool,
    wants_closed: bool,
    /// The first step that no lane has judged, and the one after the last.
    unjudged: usize,
    end: usize,
    /// A bit for each of the steps that were judged last.
    pending: u32,
    mixed: u32,
    /// The visits whose tiles are on their way.
    fetched: Array<u32>,
}

#[cube]
impl Walk {
    /// Where columns are queries, their statistics say whether closed tiles are wanted.
    pub fn start<M: Multiplier>(
        arguments: &Arguments,
        engine: &mut M,
        item: Item,
        wants_open: bool,
        wants_closed: bool,
    ) -> Walk {
        let lookahead = comptime![arguments.code.lookahead()];
        let sizes = &arguments.sizes;
        let first = item.split * sizes.steps;
        let mut walk = Walk {
            item,
            wants_open,
            wants_closed,
            unjudged: first,
            end: min(first + sizes.steps, sizes.row_steps),
            pending: 0u32,
            mixed: 0u32,
            fetched: Array::<u32>::new(lookahead),
        };
        for _ in 0..lookahead {
            walk.fetch::<M>(arguments, engine);
        }
        walk
    }

    pub fn has_more(&self) -> bool {
        self.fetched[0usize] != END
    }

    /// The next tile, once it has arrived, and whether it is mixed. The caller releases it.
    pub fn acquire<M: Multiplier>(&mut self, arguments: &Arguments, engine: &mut M) -> (Tile, bool) {
        let visit = self.fetched[0usize];
        engine.acquire();
        self.fetch::<M>(arguments, engine);
        (self.tile(arguments, (visit / 2) as usize), visit % 2 == 1)
    }

    fn fetch<M: Multiplier>(&mut self, arguments: &Arguments, engine: &mut M) {
        let (lanes, last) = comptime![(arguments.code.lanes(), arguments.code.lookahead() - 1)];
        while self.pending == 0 && self.unjudged < self.end {
            let step = self.unjudged + UNIT_POS_X as usize % lanes;
            let (is_wanted, is_mixed) = self.judge(arguments, self.tile(arguments, min(step, self.end - 1)));
            self.pending = ballot(is_wanted && step < self.end, lanes);
            self.mixed = ballot(is_mixed, lanes);
            self.unjudged += lanes;
        }
        let mut visit = END.runtime();
        if self.pending != 0 {
            let lane = u32::trailing_zeros(self.pending);
            visit = 2 * ((self.unjudged - lanes) as u32 + lane) + ((self.mixed >> lane) & 1);
            self.pending &= self.pending - 1;
        }
        #[unroll]
        for place in 0..last {
            self.fetched[place] = self.fetched[place + 1];
        }
        self.fetched[last] = visit;
        engine.fetch(arguments, self.tile(arguments, (visit / 2) as usize), visit != END);
    }

    fn tile(&self, arguments: &Arguments, step: usize) -> Tile {
        let code = comptime![arguments.code];
        let first = self.item.first;
        let bits = arguments.sizes.column_bits;
        let head = if comptime![code.is_transposed()] { step >> bits } else { 0usize.runtime() };
        let column = (step - (head << bits)) * code.columns;
        Tile {
            batch: first.batch,
            head: first.head + head,
            key_head: first.key_head,
            origin: MatrixCoord::new(first.origin.row(), column),
        }
    }

    /// Whether `tile` is wanted, and whether it is mixed.
    fn judge(&self, arguments: &Arguments, tile: Tile) -> (bool, bool) {
        let code = comptime![arguments.code];
        let (sizes, lead) = (&arguments.sizes, arguments.scoring.lead);
        let is_transposed = comptime![code.is_transposed()];
        let (queries, keys) =
            comptime![if is_transposed { (code.columns, code.rows()) } else { (code.rows(), code.columns) }];
        let query = if is_transposed { tile.origin.column() } else { tile.origin.row() };
        let key = if is_transposed { tile.origin.row() } else { tile.origin.column() };
        let last_query = min(query + queries, sizes.queries) - 1;
        let is_seen = query <= last_query && (key as i32) < last_query as i32 + lead;
        let is_cut = arguments.cuts(tile);

        let mut is_wanted = is_seen;
        let mut is_mixed = is_cut;
        if comptime![arguments.scoring.map.len() > 0] {
            let mut flags = 0u32;
            #[unroll]
            for down in 0..comptime![queries.div_ceil(GRAIN)] {
                #[unroll]
                for across in 0..comptime![keys.div_ceil(GRAIN)] {
                    let at = MatrixCoord::new(query + down * GRAIN, key + across * GRAIN);
                    flags |= arguments.scoring.map[0usize].flags(arguments.matrix_in(tile, MAP), at);
                }
            }
            let wants_closed = if is_transposed {
                let at = MatrixCoord::new(last_query, 0);
                read::<Width>(&arguments.statistics, tile.matrix(), at, WIDTH).extract(IS_EXPOSED) != 0.0
            } else {
                self.wants_closed
            };
            is_wanted = is_seen && select(flags & HAS_OPEN != 0, self.wants_open, wants_closed);
            is_mixed = is_cut || flags & HAS_CHANGED != 0;
        }
        (is_wanted, is_mixed)
    }
}

#[cube]
fn ballot(condition: bool, #[comptime] lanes: usize) -> u32 {
    if lanes == 1 { u32::cast_from(condition) } else { plane_ballot(condition).extract(0usize) }
}
