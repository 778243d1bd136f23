//! An epilogue's results, from a thread's registers to global memory.

use super::{Cursor, PAIRS, Pair, Staged, StagedExpand, Strip, box_of, piece_origin, staged_offset};
use crate::{
    DType,
    epilogue::direct,
    ptx,
    schedule::Place,
    warp::{
        LANES,
        mma::{PIECE, pair_position},
    },
};
use cubecl::prelude::*;
use kerf_layout::{Fragment, MatrixCoord};

#[cube]
impl Staged {
    pub(super) fn write_outputs<A: Numeric>(
        &self,
        cursor: &Cursor,
        sums: &Fragment<A, Pair>,
        inputs: &Sequence<Sequence<Vector<f32, Pair>>>,
    ) {
        let mut results = Sequence::<Sequence<Vector<A, Pair>>>::new();
        #[unroll]
        for pair in 0..PAIRS {
            results.push(
                self.destination.evaluator.evaluate_each::<A, Pair>(sums.reader().get(pair), &inputs[pair]),
            );
        }

        ptx::wait_for_store_sources(comptime![self.routes.output_slots() - 1]);
        sync_plane();
        #[unroll]
        for output in 0..self.destination.outputs.len() {
            let tensor = &self.destination.outputs[output];
            let slot = self.output_slot(cursor) + comptime![self.routes.sinks[output].offset];
            stage_piece::<A>(&results, slot, output, comptime![tensor.buffer.dtype]);
        }
        ptx::fence_for_tma();
        sync_plane();
    }

    /// Sends off the staged outputs, and reuses the slot of inputs that they were made from.
    pub(super) fn send_outputs(&self, cursor: &Cursor, strip: &Strip, piece: usize) {
        if ptx::elect() && piece < strip.boxed_pieces {
            #[unroll]
            for output in 0..comptime![self.routes.sinks.len()] {
                let sink = comptime![self.routes.sinks[output]];
                if sink.map.is_some() {
                    let boxes = &self.maps[sink.map.unwrap()];
                    let from = self.output_slot(cursor) + sink.offset;
                    ptx::tma_store(&boxes.map, strip.place.batch, box_of(&strip.place, piece), from);
                }
            }
        }
        ptx::commit_stores();
        if comptime![self.routes.input_slot > 0] {
            if ptx::elect() && piece + self.lookahead < strip.pieces {
                self.request_inputs(cursor, &strip.place, piece + self.lookahead, cursor.inputs.slot);
            }
        }
    }

    /// Writes the staged outputs that have a tensor map, or those that have none, without TMA. Each lane takes
    /// a column, so that a row is written in one go.
    pub(super) fn copy_out(&self, cursor: &Cursor, place: &Place, piece: usize, #[comptime] mapped: bool) {
        let lane = UNIT_POS_X as usize % LANES;
        let first = place.origin + piece_origin(piece) + MatrixCoord::new(0, lane);
        let valid = usize::cast_from(first.column() < self.destination.extent.column());
        #[unroll]
        for output in 0..comptime![self.routes.sinks.len()] {
            let sink = comptime![self.routes.sinks[output]];
            if sink.map.is_some() == mapped {
                let tensor = &self.destination.outputs[output];
                let dtype = comptime![tensor.buffer.dtype];
                let define!(T) = dtype.element();
                for row in 0..min(self.destination.extent.row() - first.row(), PIECE.row()) {
                    let offset = staged_offset(MatrixCoord::new(row, lane & 30), dtype);
                    let pair =
                        ptx::load_shared::<Vector<T, Pair>>(self.output_slot(cursor) + sink.offset + offset);
                    let value =
                        Vector::new(select(lane % 2 == 0, pair.extract(0usize), pair.extract(1usize)));
                    direct::write::<T, Const<1>>(
                        tensor,
                        place.batch,
                        first + MatrixCoord::new(row, 0),
                        valid,
                        value,
                    );
                }
            }
        }
    }

    pub(super) fn store_part<A: Numeric>(&self, strip: &Strip, piece: usize, fragment: &Fragment<A, Pair>) {
        #[unroll]
        for pair in 0..PAIRS {
            let at = piece_origin(piece) + pair_position(pair);
            if strip.place.origin.row() + at.row() < self.destination.extent.row() {
                self.parts.store::<A, Pair>(
                    strip.work.slot,
                    strip.within_tile + at,
                    fragment.reader().get(pair),
                );
            }
        }
    }

    fn output_slot(&self, cursor: &Cursor) -> usize {
        let slot = cursor.warp * comptime![self.routes.output_slots()] + cursor.outputs.slot;
        cursor.shared + comptime![self.routes.outputs_offset()] + slot * comptime![self.routes.output_slot]
    }
}

/// Puts a piece of output number `output` in `slot`. `results` holds every output of each pair.
#[cube]
fn stage_piece<A: Numeric>(
    results: &Sequence<Sequence<Vector<A, Pair>>>,
    slot: usize,
    #[comptime] output: usize,
    #[comptime] dtype: DType,
) {
    let define!(T) = dtype.element();
    if dtype.size() == 2 {
        let lane = UNIT_POS_X as usize % LANES;
        #[unroll]
        for half in 0..2usize {
            let mut words = Vector::<u32, Const<4>>::empty();
            #[unroll]
            for word in 0..4usize {
                words.insert(
                    word,
                    u32::reinterpret(Vector::<T, Pair>::cast_from(results[half * 4 + word][output])),
                );
            }
            let line = MatrixCoord::new(lane % 16, lane / 16 * 8 + half * 16);
            ptx::store_matrices(slot + staged_offset(line, dtype), words);
        }
    } else {
        #[unroll]
        for pair in 0..PAIRS {
            let values = Vector::<T, Pair>::cast_from(results[pair][output]);
            ptx::store_shared::<Vector<T, Pair>>(slot + staged_offset(pair_position(pair), dtype), values);
        }
    }
}
