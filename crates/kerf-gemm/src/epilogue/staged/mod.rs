//! From `wgmma`'s registers to global memory, through shared memory and TMA.
//!
//! Each consumer warp works alone on its 16 rows, a piece of 32 columns at a time. It asks for its
//! inputs before the main loop, so they are there when the sums are.

pub mod routes;

use super::direct::{self, Destination, Parts};
use crate::{
    DType,
    launch::Boxes,
    ptx,
    schedule::{Place, Work},
    threadblock::tma::{BARRIER, BARRIER_BYTES, Ring},
    warp::{
        LANES,
        mma::{PIECE, pair_position},
    },
    warpgroup::{self, Warpgroup},
};
use cubecl::prelude::*;
use kerf_layout::{Fragment, MatrixCoord, PitchLinearCoord, Swizzle};
use routes::{MAX_LOOKAHEAD, ROW_BYTES, Routes, Source};

type Pair = Const<2>;
/// A thread's pairs in one piece.
const PAIRS: usize = 8;
/// The first of the two named barriers that guard the warpgroups' row vectors.
const ROW_BARRIER: usize = 3;

#[derive(CubeType, CubeLaunch)]
pub struct Staged {
    pub destination: Destination,
    pub parts: Parts,
    pub maps: Sequence<Boxes>,
    /// The slots of inputs that each warp has.
    pub lookahead: usize,
    #[cube(comptime)]
    pub routes: Routes,
    /// The pieces that TMA may write end at this column. It writes whole units of 16 bytes, even past a row's end.
    pub boxed_columns: usize,
    /// Whether each piece has its own code. That is faster, but only a light epilogue compiles quickly so.
    #[cube(comptime)]
    pub is_unrolled: bool,
}

/// One warp's 16 rows of a tile.
#[derive(CubeType)]
pub struct Strip {
    work: Work,
    /// Where it starts in the worker's tile, and in the output.
    within_tile: MatrixCoord,
    place: Place,
    /// The pieces that are at least partly inside the output.
    pieces: usize,
    /// Those that TMA may write: all, or all but the last.
    boxed_pieces: usize,
    /// Two columns of each row vector, which this thread fetched for its warpgroup.
    rows: Sequence<f32>,
    /// This thread's two rows of each column vector.
    columns: Sequence<f32>,
}

/// A warp's place in shared memory and in its rings of slots.
#[derive(CubeType)]
pub struct Cursor {
    shared: usize,
    warp: usize,
    inputs: Ring,
    outputs: Ring,
}

#[cube]
impl Cursor {
    pub fn new(shared: usize, warp: usize) -> Cursor {
        Cursor { shared, warp, inputs: Ring::new(), outputs: Ring::new() }
    }

    fn input_barrier(&self, slot: usize) -> usize {
        self.shared + BARRIER_BYTES + (self.warp * MAX_LOOKAHEAD + slot) * BARRIER
    }
}

#[cube]
impl Staged {
    /// One thread of each consumer warp sets up that warp's barriers. The block must then synchronise.
    pub fn init(&self, cursor: &Cursor) {
        if comptime![self.routes.input_slot > 0] {
            for slot in 0..self.lookahead {
                ptx::mbarrier_init(cursor.input_barrier(slot), 1usize);
            }
        }
        if cursor.warp == 0 {
            #[unroll]
            for map in 0..self.maps.len() {
                let boxes = &self.maps[map];
                ptx::prefetch_tensor_map(&boxes.map);
            }
        }
    }

    /// Starts to fetch the inputs of the strip at `within_tile`, which is `pieces` wide.
    pub fn begin(&self, cursor: &Cursor, work: Work, within_tile: MatrixCoord, pieces: usize) -> Strip {
        let extent = self.destination.extent;
        let place = Place { batch: work.place.batch, origin: work.place.origin + within_tile };
        let room = (extent.column() - place.origin.column() + (PIECE.column() - 1)) / PIECE.column();
        let inside = select(place.origin.within(extent), min(pieces, room), 0usize);

        let mut rows = Sequence::<f32>::new();
        let mut columns = Sequence::<f32>::new();
        #[unroll]
        for input in 0..comptime![self.routes.sources.len()] {
            if comptime![matches!(self.routes.sources[input], Source::Row { .. })] {
                #[unroll]
                for half in 0..2usize {
                    let column = place.origin.column()
                        + UNIT_POS_X as usize % warpgroup::THREADS
                        + half * warpgroup::THREADS;
                    let valid = usize::cast_from(column < extent.column());
                    let value = direct::read::<Const<1>>(
                        &self.destination.inputs[input],
                        place.batch,
                        MatrixCoord::new(0, column),
                        valid,
                    );
                    rows.push(value.extract(0usize));
                }
            } else if comptime![matches!(self.routes.sources[input], Source::Column { .. })] {
                #[unroll]
                for half in 0..2usize {
                    let row = place.origin.row() + pair_position(half).row();
                    let valid = usize::cast_from(row < extent.row());
                    let tensor = &self.destination.inputs[input];
                    columns.push(
                        direct::read::<Const<1>>(tensor, place.batch, MatrixCoord::new(row, 0), valid)
                            .extract(0usize),
                    );
                }
            }
        }

        if comptime![self.routes.input_slot > 0] {
            if ptx::elect() && !work.partial {
                for piece in 0..min(inside, self.lookahead) {
                    let slot = cursor.inputs.slot + piece;
                    self.request_inputs(
                        cursor,
                        &place,
                        piece,
                        select(slot < self.lookahead, slot, slot - self.lookahead),
                    );
                }
            }
        }
        let boxed = (self.boxed_columns - place.origin.column()) / PIECE.column();
        Strip { work, within_tile, place, pieces: inside, boxed_pieces: min(inside, boxed), rows, columns }
    }

    /// Takes the sums of `strip` from `sums` to the outputs, or to the workspace if they are partial.
    pub fn finish<A: Numeric>(&self, cursor: &mut Cursor, strip: &Strip, sums: &Warpgroup) {
        self.share_rows(&*cursor, strip);
        if strip.work.partial {
            for piece in 0..strip.pieces {
                self.store_part::<A>(strip, piece, &sums.piece::<A>(piece));
            }
        } else {
            if comptime![self.is_unrolled] {
                #[unroll]
                for piece in 0..comptime![warpgroup::max_pieces(sums.math)] {
                    if piece < strip.pieces {
                        self.finish_piece::<A>(cursor, strip, piece, sums);
                    }
                }
            } else {
                for piece in 0..strip.pieces {
                    self.finish_piece::<A>(cursor, strip, piece, sums);
                }
            }
            if strip.boxed_pieces < strip.pieces {
                self.copy_out(&*cursor, &strip.place, strip.boxed_pieces, true);
            }
        }
    }

    /// Keeps shared memory alive until TMA has read the last outputs.
    pub fn drain(&self) {
        ptx::wait_for_store_sources(0usize);
    }

    fn finish_piece<A: Numeric>(&self, cursor: &mut Cursor, strip: &Strip, piece: usize, sums: &Warpgroup) {
        let inputs = self.read_inputs(&*cursor, strip, piece);
        cursor.outputs.advance(comptime![self.routes.output_slots()]);
        self.write_outputs::<A>(&*cursor, &sums.piece::<A>(piece), &inputs);
        self.send_outputs(&*cursor, strip, piece);
        self.copy_out(&*cursor, &strip.place, piece, false);
        cursor.inputs.advance(self.lookahead);
    }

    fn store_part<A: Numeric>(&self, strip: &Strip, piece: usize, fragment: &Fragment<A, Pair>) {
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

    fn output_slot(&self, cursor: &Cursor) -> usize {
        let slot = cursor.warp * comptime![self.routes.output_slots()] + cursor.outputs.slot;
        cursor.shared + comptime![self.routes.outputs_offset()] + slot * comptime![self.routes.output_slot]
    }

    fn share_rows(&self, cursor: &Cursor, strip: &Strip) {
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

    fn request_inputs(&self, cursor: &Cursor, place: &Place, piece: usize, slot: usize) {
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
    fn read_inputs(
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

    fn write_outputs<A: Numeric>(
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
    fn send_outputs(&self, cursor: &Cursor, strip: &Strip, piece: usize) {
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
    fn copy_out(&self, cursor: &Cursor, place: &Place, piece: usize, #[comptime] mapped: bool) {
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

#[cube]
fn piece_origin(piece: usize) -> MatrixCoord {
    MatrixCoord::new(0, piece * PIECE.column())
}

#[cube]
fn box_of(place: &Place, piece: usize) -> PitchLinearCoord {
    PitchLinearCoord::new(place.origin.column() + piece * PIECE.column(), place.origin.row())
}

/// The swizzle of a staged piece: a row of it is one line.
pub fn swizzle(dtype: DType) -> Swizzle {
    Swizzle::for_line(PIECE.column() * dtype.size())
        .expect("epilogue tensors have 1, 2 or 4 bytes to an element")
}

#[cube]
fn staged_offset(at: MatrixCoord, #[comptime] dtype: DType) -> usize {
    comptime![swizzle(dtype)].offset(at.row(), at.column() * dtype.size())
}
