//! An epilogue's inputs, from global memory to a thread's registers.

use super::{Cursor, Staged, StagedExpand, WarpTile, box_of, routes::Source, staged_offset, subtile_origin};
use crate::{schedule::Place, store::direct};
use cubecl::prelude::*;
use kerf_core::{
    arch::ptx,
    shared::sync_at,
    warp::{
        accumulator::Pair,
        subtile::{PAIRS, pair_position},
    },
    warpgroup,
};
use kerf_layout::{AlignedArray, MatrixCoord};

#[cube]
impl Staged {
    pub(super) fn share_rows(&self, cursor: &Cursor, tile: &WarpTile) {
        if comptime![self.routes.rows > 0] {
            // The first barrier waits for the warps that still read the last tile's vectors.
            sync_at(comptime![self.memory.row_barriers], cursor.warp / warpgroup::WARPS);
            #[unroll]
            for value in 0..tile.rows.len() {
                let column = UNIT_POS_X as usize % warpgroup::THREADS + value % 2 * warpgroup::THREADS;
                ptx::store_shared::<f32>(self.row_address(cursor, value / 2, column), tile.rows[value]);
            }
            sync_at(comptime![self.memory.row_barriers], cursor.warp / warpgroup::WARPS);
        }
    }

    pub(super) fn request_inputs(&self, cursor: &Cursor, place: &Place, subtile: usize, slot: usize) {
        let barrier = self.input_barrier(cursor, slot);
        ptx::mbarrier_expect(barrier, comptime![self.routes.input_traffic]);
        #[unroll]
        for input in 0..comptime![self.routes.sources.len()] {
            match comptime![self.routes.sources[input]] {
                Source::Tma { map, offset } => {
                    let mapped = &self.maps[map];
                    ptx::tma_load(
                        &mapped.map,
                        place.batch * mapped.moves,
                        box_of(place, subtile),
                        self.input_slot(cursor, slot) + offset,
                        barrier,
                        false,
                    );
                }
                _ => {}
            }
        }
    }

    /// This thread's pairs of every input, pair by pair.
    pub(super) fn read_inputs(
        &self,
        cursor: &Cursor,
        tile: &WarpTile,
        subtile: usize,
    ) -> Sequence<Sequence<AlignedArray<f32, Pair>>> {
        if comptime![self.routes.input_slot > 0] {
            ptx::mbarrier_wait(self.input_barrier(cursor, cursor.inputs.slot), cursor.inputs.parity);
        }
        let mut pairs = Sequence::new();
        #[unroll]
        for pair in 0..PAIRS {
            let mut inputs = Sequence::<AlignedArray<f32, Pair>>::new();
            #[unroll]
            for input in 0..comptime![self.routes.sources.len()] {
                let same_as_above =
                    comptime![pair % 2 == 1 && matches!(self.routes.sources[input], Source::Row { .. })];
                let values = if same_as_above {
                    earlier_pair(&pairs, pair - 1, input)
                } else {
                    self.read_pair(cursor, tile, subtile, pair, input)
                };
                inputs.push(values);
            }
            pairs.push(inputs);
        }
        pairs
    }

    fn read_pair(
        &self,
        cursor: &Cursor,
        tile: &WarpTile,
        subtile: usize,
        #[comptime] pair: usize,
        #[comptime] input: usize,
    ) -> AlignedArray<f32, Pair> {
        let tensor = &self.destination.inputs[input];
        let dtype = comptime![tensor.buffer.dtype];
        let define!(T) = dtype.element();
        let at = subtile_origin(subtile) + pair_position(pair);
        match comptime![self.routes.sources[input]] {
            Source::Tma { offset, .. } => {
                let address = self.input_slot(cursor, cursor.inputs.slot)
                    + offset
                    + staged_offset(pair_position(pair), dtype);
                AlignedArray::<f32, Pair>::cast_from(ptx::load_shared::<AlignedArray<T, Pair>>(address))
            }
            Source::Row { index } => {
                ptx::load_shared::<AlignedArray<f32, Pair>>(self.row_address(cursor, index, at.column()))
            }
            Source::Column { index } => AlignedArray::<f32, Pair>::new(tile.columns[2 * index + pair % 2]),
            Source::Strided => {
                let (batch, place) = self.destination.locate(tile.place.batch, tile.place.origin + at);
                direct::read::<Pair>(tensor, batch, place, self.valid(&tile.place, at))
            }
        }
    }

    fn row_address(&self, cursor: &Cursor, #[comptime] row: usize, column: usize) -> usize {
        let slot = cursor.warp / warpgroup::WARPS * comptime![self.routes.rows] + row;
        cursor.memory.slot(comptime![self.memory.rows], slot) + column * comptime![size_of::<f32>()]
    }

    fn input_slot(&self, cursor: &Cursor, slot: usize) -> usize {
        cursor.memory.slot(comptime![self.memory.inputs], cursor.warp * self.lookahead + slot)
    }

    /// The elements of the output's row from `at` on.
    fn valid(&self, place: &Place, at: MatrixCoord) -> usize {
        select(
            self.destination.contains(place, at),
            self.destination.extent.column() - (place.origin + at).column(),
            0usize,
        )
    }
}

#[cube]
fn earlier_pair(
    pairs: &Sequence<Sequence<AlignedArray<f32, Pair>>>,
    #[comptime] pair: usize,
    #[comptime] input: usize,
) -> AlignedArray<f32, Pair> {
    pairs[pair][input]
}
