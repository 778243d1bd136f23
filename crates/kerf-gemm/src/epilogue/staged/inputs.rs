//! An epilogue's inputs, from global memory to a thread's registers.

use super::{
    Cursor, PAIRS, Pair, Staged, StagedExpand, Strip, box_of, piece_origin,
    routes::{ROW_BYTES, Source},
    staged_offset,
};
use crate::{epilogue::direct, ptx, schedule::Place, warp::mma::pair_position, warpgroup};
use cubecl::prelude::*;
use kerf_layout::MatrixCoord;

/// The first of the two named barriers that guard the warpgroups' row vectors.
const ROW_BARRIER: usize = 3;

#[cube]
impl Staged {
    pub(super) fn share_rows(&self, cursor: &Cursor, strip: &Strip) {
        if comptime![self.routes.rows > 0] {
            // The first barrier waits for the warps that still read the last tile's vectors.
            ptx::barrier_sync(ROW_BARRIER + cursor.warp / 4, warpgroup::THREADS);
            #[unroll]
            for value in 0..strip.rows.len() {
                let column = UNIT_POS_X as usize % warpgroup::THREADS + value % 2 * warpgroup::THREADS;
                ptx::store_shared::<f32>(self.row_address(cursor, value / 2, column), strip.rows[value]);
            }
            ptx::barrier_sync(ROW_BARRIER + cursor.warp / 4, warpgroup::THREADS);
        }
    }

    pub(super) fn request_inputs(&self, cursor: &Cursor, place: &Place, piece: usize, slot: usize) {
        let barrier = cursor.input_barrier(slot);
        ptx::mbarrier_expect(barrier, comptime![self.routes.input_traffic]);
        #[unroll]
        for input in 0..comptime![self.routes.sources.len()] {
            match comptime![self.routes.sources[input]] {
                Source::Tma { map, offset } => {
                    let boxes = &self.maps[map];
                    ptx::tma_load(
                        &boxes.map,
                        place.batch * boxes.moves,
                        box_of(place, piece),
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
        strip: &Strip,
        piece: usize,
    ) -> Sequence<Sequence<Vector<f32, Pair>>> {
        if comptime![self.routes.input_slot > 0] {
            ptx::mbarrier_wait(cursor.input_barrier(cursor.inputs.slot), cursor.inputs.parity);
        }
        let mut pairs = Sequence::new();
        #[unroll]
        for pair in 0..PAIRS {
            let mut inputs = Sequence::<Vector<f32, Pair>>::new();
            #[unroll]
            for input in 0..comptime![self.routes.sources.len()] {
                let same_as_above =
                    comptime![pair % 2 == 1 && matches!(self.routes.sources[input], Source::Row { .. })];
                let values = if same_as_above {
                    pair_of(&pairs, pair - 1, input)
                } else {
                    self.read_pair(cursor, strip, piece, pair, input)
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
        strip: &Strip,
        piece: usize,
        #[comptime] pair: usize,
        #[comptime] input: usize,
    ) -> Vector<f32, Pair> {
        let tensor = &self.destination.inputs[input];
        let dtype = comptime![tensor.buffer.dtype];
        let define!(T) = dtype.element();
        let at = piece_origin(piece) + pair_position(pair);
        match comptime![self.routes.sources[input]] {
            Source::Tma { offset, .. } => {
                let address = self.input_slot(cursor, cursor.inputs.slot)
                    + offset
                    + staged_offset(pair_position(pair), dtype);
                Vector::<f32, Pair>::cast_from(ptx::load_shared::<Vector<T, Pair>>(address))
            }
            Source::Row { index } => {
                ptx::load_shared::<Vector<f32, Pair>>(self.row_address(cursor, index, at.column()))
            }
            Source::Column { index } => Vector::<f32, Pair>::new(strip.columns[2 * index + pair % 2]),
            Source::Strided => direct::read::<Pair>(
                tensor,
                strip.place.batch,
                strip.place.origin + at,
                self.valid(&strip.place, at),
            ),
        }
    }

    fn row_address(&self, cursor: &Cursor, #[comptime] row: usize, column: usize) -> usize {
        cursor.shared
            + comptime![self.routes.rows_offset()]
            + (cursor.warp / 4 + 2 * row) * ROW_BYTES
            + column * 4
    }

    fn input_slot(&self, cursor: &Cursor, slot: usize) -> usize {
        cursor.shared
            + comptime![self.routes.inputs_offset()]
            + (cursor.warp * self.lookahead + slot) * comptime![self.routes.input_slot]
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
fn pair_of(
    pairs: &Sequence<Sequence<Vector<f32, Pair>>>,
    #[comptime] pair: usize,
    #[comptime] input: usize,
) -> Vector<f32, Pair> {
    pairs[pair][input]
}
