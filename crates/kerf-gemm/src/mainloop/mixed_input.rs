//! The main loop of quantized weights on Hopper. TMA brings their words, and consumers make floats of them in registers.
//!
//! `wgmma` takes only its A from registers, so this multiplies the transpose: each consumer has 64 columns of the product,
//! and the tile's rows are the instruction's width. A stage holds:
//!
//! ```text
//! | the words of 128 x 64 weights | their scales, as pairs along K | the rows of A |
//! ```

use super::hopper::from_registers::operand;
use crate::{
    operand::quantized::{Scales, dequantize_pair, pair_of, rounded},
    problem::Format,
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{Math, ptx},
    global::{Mapped, WIDEST_ACCESS},
    pipeline::{
        ring::Ring,
        tile_load::TileLoad,
        tma::{PRODUCERS, Stage, TmaPipeline},
    },
    shared::{SharedMemory, TILE_ALIGNMENT},
    warp::{
        LANES,
        accumulator::{ATOM, QUAD, Words},
    },
    warpgroup::{Descriptor, WarpgroupAccumulator},
};
use kerf_layout::{AlignedArray, Coord, Fragment, MatrixCoord, PitchLinearCoord, Swizzle};

/// A stage's weights, as `[n, k]`.
pub const WEIGHTS: MatrixCoord = MatrixCoord::new(128, 64);
/// The rows that a tile may have. One kernel has the loop for each.
pub const HEIGHTS: [usize; 7] = [16, 32, 64, 96, 128, 192, 256];
/// A lane has one pair of each *octet* along K, in each of its two columns.
const OCTET: usize = 8;
/// Those in half a stage.
const OCTETS: usize = WEIGHTS.column() / 2 / OCTET;
const WORD_BYTES: usize = 4;
/// The most pairs of scales that a producer's lane has in flight.
const MAX_SCALES_IN_FLIGHT: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MixedInputCode {
    pub format: Format,
    pub math: Math,
}

impl MixedInputCode {
    /// A stage's words.
    pub fn words(&self) -> MatrixCoord {
        WEIGHTS / self.format.word()
    }

    pub fn word_bytes(&self) -> usize {
        self.words().count() * WORD_BYTES
    }

    pub fn swizzle(&self) -> Swizzle {
        let line_bytes = self.format.major.along_and_across(self.words()).0 * WORD_BYTES;
        Swizzle::for_line(line_bytes).expect("a line has 64 or 128 values of four or eight bits")
    }

    /// The weights that share a pair of scales.
    fn part(&self) -> MatrixCoord {
        let part = self.format.scaled_part(WEIGHTS);
        MatrixCoord::new(part.row(), part.column().max(2))
    }

    /// The parts of a stage.
    pub fn parts(&self) -> MatrixCoord {
        WEIGHTS / self.part()
    }

    fn scales_in_flight(&self) -> usize {
        self.parts().count().div_ceil(LANES).min(MAX_SCALES_IN_FLIGHT)
    }

    /// Where the rows of A start in a stage.
    pub fn rows_offset(&self) -> usize {
        (self.word_bytes() + self.parts().count() * WORD_BYTES).next_multiple_of(TILE_ALIGNMENT)
    }

    /// The first of a lane's pairs in half a stage that has the scales of pair number `index`.
    fn first_with_scales_of(&self, index: usize) -> usize {
        let columns_differ = self.format.major == Major::K && self.part().row() < ATOM.row();
        let octets = self.part().column().div_ceil(OCTET);
        index / 2 / octets * octets * 2 + if columns_differ { index % 2 } else { 0 }
    }
}

/// What the producers read.
#[derive(CubeType, CubeLaunch)]
pub struct Sources {
    pub a: TileLoad,
    pub words: Mapped,
    pub scales: Scales,
    /// Of the weights, as `[n, k]`.
    pub extent: MatrixCoord,
    #[cube(comptime)]
    pub code: MixedInputCode,
}

#[cube]
impl Sources {
    /// Fills the stages of `work` that are `producer`'s, for the block whose tile starts at `origin`. The whole warp calls it.
    pub fn produce(
        &self,
        pipeline: &TmaPipeline,
        memory: SharedMemory,
        producer: usize,
        ring: &mut Ring,
        work: &Work,
        origin: MatrixCoord,
    ) {
        let code = comptime![self.code];
        let define!(S) = comptime![self.scales.global.buffer.dtype.element()];
        let (lane, chunk) = (UNIT_POS_X as usize % LANES, comptime![code.scales_in_flight() * LANES]);
        for step in work.first_step..work.first_step + work.steps {
            if ring.slot % PRODUCERS == producer {
                let first = MatrixCoord::new(origin.column(), step * WEIGHTS.column());
                // The types and strides of scales are too many for TMA. They load while the lanes wait for the stage.
                let scales = self.load_scales::<S>(first, lane);
                let stage = pipeline.wait_until_empty(memory, &*ring);
                if ptx::elect() {
                    let word = first / comptime![code.format.word()];
                    let at = if comptime![code.format.major == Major::K] {
                        PitchLinearCoord::new(word.column(), word.row())
                    } else {
                        PitchLinearCoord::new(word.row(), word.column())
                    };
                    ptx::tma_load(
                        &self.words.map,
                        Coord::<3>::new(0, 0, 0),
                        at,
                        stage.address,
                        stage.full,
                        false,
                    );
                    self.a.issue(work.place.batch, MatrixCoord::new(origin.row(), first.column()), &stage);
                }
                self.store_scales::<S>(&scales, &stage, lane);
                for number in range_stepped(lane + chunk, comptime![code.parts().count()], chunk) {
                    self.store_scales::<S>(&self.load_scales::<S>(first, number), &stage, number);
                }
                sync_plane();
                if ptx::elect() {
                    ptx::mbarrier_expect(stage.full, pipeline.loaded_bytes);
                }
            }
            ring.advance(pipeline.stages);
        }
    }

    /// The two scales of part number `number` of the weights from `first` on, and of some that follow it a warp apart.
    fn load_scales<S: Numeric>(&self, first: MatrixCoord, number: usize) -> Sequence<S> {
        let code = comptime![self.code];
        let (part, parts) = comptime![(code.part(), code.parts())];
        let mut loaded = Sequence::<S>::new();
        #[unroll]
        for index in 0..comptime![code.scales_in_flight()] {
            let own = number + index * LANES;
            let at = first
                + MatrixCoord::new(own / parts.column() * part.row(), own % parts.column() * part.column());
            let scale = self.scales.stored::<S>(self.inside(at));
            loaded.push(scale);
            if comptime![code.format.block.column().is_multiple_of(2)] {
                loaded.push(scale);
            } else {
                loaded.push(self.scales.stored::<S>(self.inside(at + MatrixCoord::new(0, 1))));
            }
        }
        loaded
    }

    fn store_scales<S: Numeric>(&self, loaded: &Sequence<S>, stage: &Stage, number: usize) {
        let code = comptime![self.code];
        let define!(T) = comptime![code.math.dtype().element()];
        #[unroll]
        for index in 0..comptime![code.scales_in_flight()] {
            let pair =
                pair_of::<T>(rounded::<S, T>(loaded[2 * index]), rounded::<S, T>(loaded[2 * index + 1]));
            // Lanes past the last part write to the padding behind it.
            ptx::store_shared::<u32>(
                stage.address + code.word_bytes() + (number + index * LANES) * WORD_BYTES,
                pair,
            );
        }
    }

    /// A weight past an edge is zero, whichever scale it takes.
    fn inside(&self, at: MatrixCoord) -> MatrixCoord {
        MatrixCoord::new(min(at.row(), self.extent.row() - 1), min(at.column(), self.extent.column() - 1))
    }
}

/// The column of a block's tile that is this lane's upper (0) or lower (1) row of `wgmma`'s accumulator.
///
/// Along N, `ldmatrix` gives a lane 16 bits of each line. Those are two neighbouring weights, or four that two warps share.
#[cube]
pub fn own_column(thread: usize, #[comptime] half: usize, #[comptime] code: MixedInputCode) -> usize {
    let (warp, group) = (thread / LANES, thread % LANES / QUAD);
    let sharers = comptime![code.format.values.per_word() / 4];
    if comptime![code.format.major == Major::K] {
        warp * ATOM.row() + group + half * OCTET
    } else {
        (warp / sharers * OCTET + group) * 2 * sharers + warp % sharers * 2 + half
    }
}

/// What a lane reads of half a stage, octet by octet and then by column.
#[derive(CubeType)]
struct Half {
    /// Each half of a word has a value in its lowest bits.
    values: Sequence<u32>,
    scales: Sequence<u32>,
}

/// Starts to read the first (0) or the second (1) half of `stage`.
#[cube]
fn read_half(stage: usize, thread: usize, #[comptime] half: usize, #[comptime] code: MixedInputCode) -> Half {
    let (swizzle, bits) = comptime![(code.swizzle(), code.format.bits())];
    let (warp, lane) = (thread / LANES, thread % LANES);
    let mut values = Sequence::<u32>::new();
    if comptime![code.format.major == Major::K] {
        // The octets and the two columns differ by constants, so one address stays in a register.
        let bit = lane % QUAD * 2 * bits;
        let first = stage + swizzle.offset(own_column(thread, 0usize, code), bit / 16 * 2);
        #[unroll]
        for index in 0..2 * OCTETS {
            let address = (first ^ comptime![(half * OCTETS + index / 2) * bits])
                + comptime![index % 2 * OCTET * swizzle.line_bytes()];
            let pair = u32::cast_from(ptx::load_shared::<u16>(address)) >> (bit % 16) as u32;
            values.push(pair | (pair << comptime![16 - bits as u32]));
        }
    } else {
        let sharers = comptime![code.format.values.per_word() / 4];
        let first = stage + swizzle.offset(lane, warp / sharers * WIDEST_ACCESS);
        let octets = ptx::load_matrices(first + comptime![half * LANES * swizzle.line_bytes()], true);
        #[unroll]
        for index in 0..2 * OCTETS {
            values.push(octets.extract(index / 2) >> ((warp % sharers * 2 + index % 2) * bits) as u32);
        }
    }

    let (part, parts) = comptime![(code.part(), code.parts())];
    let mut scales = Sequence::<u32>::new();
    #[unroll]
    for index in 0..2 * OCTETS {
        let twin = comptime![code.first_with_scales_of(index)];
        if twin < index {
            scales.push(scales[twin]);
        } else {
            let row = own_column(thread, index % 2, code) / part.row() * parts.column()
                + lane % QUAD * 2 / part.column();
            let number = row + comptime![(half * OCTETS + index / 2) * OCTET / part.column()];
            scales.push(ptx::load_shared::<u32>(stage + code.word_bytes() + number * WORD_BYTES));
        }
    }
    Half { values, scales }
}

/// Overwrites `sums` with the product of the next `steps` stages. Half a stage is converted while the half before it is multiplied.
#[cube]
pub fn multiply(
    sums: &WarpgroupAccumulator,
    a: &Descriptor,
    pipeline: &TmaPipeline,
    memory: SharedMemory,
    ring: &mut Ring,
    steps: usize,
    #[comptime] code: MixedInputCode,
) {
    let thread = ptx::fresh_thread_index();
    let mut previous = 0usize;
    let mut done = 0usize;
    loop {
        let stage = pipeline.stage(memory, ring.slot);
        let rows = a.start(stage + code.rows_offset());
        pipeline.wait_until_full(memory, &*ring);
        let mut halves = Sequence::<Half>::new();
        halves.push(read_half(stage, thread, 0usize, code));
        #[unroll]
        for half in 0..2usize {
            let mut operands = Sequence::<Fragment<u32, Words>>::new();
            #[unroll]
            for instruction in 0..2usize {
                let mut weights = AlignedArray::<u32, Words>::empty();
                #[unroll]
                for word in 0..4usize {
                    let (own, index) = (&halves[half], comptime![4 * instruction + word]);
                    weights.insert(
                        word,
                        dequantize_pair(own.values[index], own.scales[index], code.format, code.math),
                    );
                }
                operands.push(operand(weights));
            }
            ptx::wgmma_fence();
            #[unroll]
            for index in 0..2usize {
                let accumulate = if comptime![half + index == 0] { done } else { 1usize.runtime() };
                sums.multiply_from_registers(
                    &operands[index],
                    a.at(rows, 2 * half + index),
                    accumulate,
                    code.math,
                    Major::K,
                );
            }
            ptx::wgmma_commit();
            if half == 0 {
                halves.push(read_half(stage, thread, 1usize, code));
            }
            ptx::wgmma_wait(1usize);
            if half == 0 {
                pipeline.release(memory, previous, done > 0);
            }
        }
        previous = ring.slot;
        ring.advance(pipeline.stages);
        done += 1;
        if done == steps {
            break;
        }
    }
    ptx::wgmma_wait(0usize);
    pipeline.release(memory, previous, true);
}
