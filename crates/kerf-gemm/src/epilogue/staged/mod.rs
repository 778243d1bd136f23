//! From `wgmma`'s registers to global memory, through shared memory and TMA.
//!
//! Each consumer warp works alone on its 16 rows, a piece of 32 columns at a time. It asks for its
//! inputs before the main loop, so they are there when the sums are.

mod inputs;
mod outputs;
pub mod routes;

use super::direct::{self, Destination, Parts};
use crate::{
    DType,
    launch::Boxes,
    ptx,
    schedule::{Place, Work},
    threadblock::tma::{BARRIER, BARRIER_BYTES, Ring},
    warp::mma::{PIECE, pair_position},
    warpgroup::{self, Warpgroup},
};
use cubecl::prelude::*;
use kerf_layout::{MatrixCoord, PitchLinearCoord, Swizzle};
use routes::{MAX_LOOKAHEAD, Routes, Source};

type Pair = Const<2>;
/// A thread's pairs in one piece.
const PAIRS: usize = 8;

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
