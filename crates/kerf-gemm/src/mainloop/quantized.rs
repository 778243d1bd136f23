//! The main loop of a few rows times quantized weights, on tensor cores. Words go straight from memory into registers,
//! become pairs of floats there, and are the *A* of `mma.sync`. Eight rows of the product's A are its B.
//!
//! A sum does not care in which order K comes, and a column can go to any lane. So lane `4 * g + t` just takes a *patch* of
//! weights that it can load in a few wide accesses, and the same K of the other operand:
//!
//! ```text
//!              k ->  t = 0    t = 1    t = 2    t = 3
//!  n    g = 0        patch    patch    patch    patch      The warps of a block take such slabs along K in turn.
//!  |    ...
//!  v    g = 7        patch    patch    patch    patch
//! ```

use crate::{
    operand::{
        matrix::Matrix,
        quantized::{dequantize_pair, pair_of, rounded},
    },
    problem::Format,
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{
    Major,
    arch::{Math, ptx},
    global::WIDEST_ACCESS,
    warp::{
        LANES,
        accumulator::{ATOM, Accumulator, Pair, QUAD, Words},
    },
};
use kerf_layout::{AlignedArray, Coord, MatrixCoord, RowMajor};

/// This many warps take all of a multiprocessor's registers, so that each has room for two steps.
pub const WARPS: usize = 8;
/// The K of one `mma.sync` that a lane has.
const LANE_DEPTH: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct QuantizedCode {
    pub format: Format,
    pub math: Math,
    /// The rows of a tile: 8 or 16.
    pub rows: usize,
}

impl QuantizedCode {
    /// A lane's weights of one step, as `[n, k]`.
    pub fn patch(&self) -> MatrixCoord {
        MatrixCoord::new(16, 2 * self.format.values.per_word())
    }

    pub fn tile(&self) -> MatrixCoord {
        MatrixCoord::new(self.rows, self.patch().row() * LANES / QUAD)
    }

    pub fn depth(&self) -> usize {
        self.patch().column() * QUAD * WARPS
    }

    /// The elements in one access of A, and the words in one of B.
    pub fn widths(&self) -> [usize; 2] {
        let words = self.format.major.along_and_across(self.patch() / self.format.word()).0;
        [self.patch().column().min(WIDEST_ACCESS / self.math.element_bytes()), words]
    }

    fn scaled(&self) -> MatrixCoord {
        self.format.scaled_part(self.patch())
    }

    /// The number of such parts, of lines of words in a patch, and of a lane's accesses of A.
    fn counts(&self) -> (usize, usize, usize) {
        let accesses = self.rows / ATOM.column() * self.patch().column() / self.widths()[0];
        ((self.patch() / self.scaled()).count(), self.format.major.along_and_across(self.patch()).1, accesses)
    }

    /// The two places along a patch's K that make pair number `pair`. Along K they lie half a word apart.
    fn places(&self, pair: usize) -> (usize, usize) {
        let apart = if self.format.major == Major::K { self.format.values.per_word() / 2 } else { 1 };
        let first = pair / apart * 2 * apart + pair % apart;
        (first, first + apart)
    }
}

/// This warp's share of the product of `work`, transposed. Atom `down` has columns `2 * down` and the next of each patch.
#[cube]
pub fn multiply(a: &Matrix, b: &Matrix, work: &Work, #[comptime] code: QuantizedCode) -> Accumulator<f32> {
    let define!(T) = comptime![a.global.buffer.dtype.element()];
    let scales = &b.scales[0usize];
    let define!(S) = comptime![scales.global.buffer.dtype.element()];
    let size!(N) = comptime![a.global.buffer.width];
    let size!(W) = comptime![b.global.buffer.width];
    let start =
        work.first_step * code.depth() + UNIT_POS_X as usize / LANES * comptime![code.depth() / WARPS];
    let end = min((work.first_step + work.steps) * code.depth(), b.extent.column());
    let mut sums = Accumulator::<f32>::new(comptime![MatrixCoord::new(code.tile().column(), code.rows)]);

    let (mut this, mut next) = (Patch::<T, S, N, W>::new(code), Patch::<T, S, N, W>::new(code));
    if start < end {
        next.load(a, b, work, start, end);
    }
    for first in range_stepped(start, end, code.depth()) {
        this.copy(&next);
        if first + code.depth() < end {
            next.load(a, b, work, first + code.depth(), end);
        }

        let mut atoms = sums.atoms.writer();
        #[unroll]
        for instruction in 0..comptime![code.patch().column() / LANE_DEPTH] {
            #[unroll]
            for down in 0..comptime![code.patch().row() / 2] {
                let mut weights = Vector::<u32, Words>::empty();
                #[unroll]
                for word in 0..4usize {
                    weights.insert(word, this.weights(2 * down + word % 2, 2 * instruction + word / 2));
                }
                #[unroll]
                for across in 0..code.rows / ATOM.column() {
                    let mut factors = Vector::<u32, Pair>::new(this.factors(across, 2 * instruction));
                    factors.insert(1usize, this.factors(across, 2 * instruction + 1));
                    let atom = ptx::mma::<f32>(weights, factors, atoms.at(across, down), code.math);
                    atoms.set_at(across, down, atom);
                }
            }
        }
    }
    sums
}

/// What a lane loads for one step. Nothing is converted yet, since that would wait for the loads.
#[derive(CubeType)]
struct Patch<T: Numeric, S: Numeric, N: Size, W: Size> {
    /// Its words line by line, their scales row by row, and the same K of each of its rows of A.
    lines: Array<AlignedArray<u32, W>>,
    scales: Array<S>,
    accesses: Array<AlignedArray<T, N>>,
    #[cube(comptime)]
    code: QuantizedCode,
}

#[cube]
impl<T: Numeric, S: Numeric, N: Size, W: Size> Patch<T, S, N, W> {
    fn new(#[comptime] code: QuantizedCode) -> Patch<T, S, N, W> {
        let (scales, lines, accesses) = comptime![code.counts()];
        Patch::<T, S, N, W> {
            lines: Array::new(lines),
            scales: Array::new(scales),
            accesses: Array::new(accesses),
            code,
        }
    }

    /// Starts to load this lane's part of the slab from `first` on.
    fn load(&mut self, a: &Matrix, b: &Matrix, work: &Work, first: usize, end: usize) {
        let code = comptime![self.code];
        let (scales, lines, accesses) = comptime![code.counts()];
        let (rows, depth, width) = comptime![(code.patch().row(), code.patch().column(), code.widths()[0])];
        let (lane, origin) = (UNIT_POS_X as usize % LANES, work.place.origin);
        let k = first + lane % QUAD * depth;
        // A patch outside B is read from its edge. Past N the sums are not stored, and past K the factors are zero.
        let n = min(origin.column() + lane / QUAD * rows, b.extent.row() - rows);
        let at = MatrixCoord::new(n, min(k, end - depth));

        let words = b.global.matrix::<u32, W, RowMajor>(Coord::<3>::new(0, 0, 0));
        let (first_word, is_along_k) = (at / comptime![code.format.word()], code.format.major == Major::K);
        #[unroll]
        for line in 0..lines {
            let step = if is_along_k { MatrixCoord::new(line, 0) } else { MatrixCoord::new(0, line) };
            self.lines[line] = *words.vector(words.offset(first_word + step));
        }
        let (part, across) = comptime![(code.scaled(), depth / code.scaled().column())];
        #[unroll]
        for index in 0..scales {
            let (n, k) = comptime![(index / across * part.row(), index % across * part.column())];
            self.scales[index] = b.scales[0usize].stored::<S>(at + MatrixCoord::new(n, k));
        }
        let matrix = a.global.matrix::<T, N, RowMajor>(work.place.batch);
        #[unroll]
        for index in 0..accesses {
            let (down, along) = comptime![(index * width / depth * ATOM.column(), index * width % depth)];
            let at = MatrixCoord::new(origin.row() + lane / QUAD + down, k + along);
            let valid = usize::cast_from(k < end && at.row() < a.extent.row());
            self.accesses[index] = matrix.read::<N>(matrix.offset(at), valid);
        }
    }

    fn copy(&mut self, other: &Patch<T, S, N, W>) {
        let (scales, lines, accesses) = comptime![self.code.counts()];
        #[unroll]
        for line in 0..lines {
            self.lines[line] = other.lines[line];
        }
        #[unroll]
        for index in 0..scales {
            self.scales[index] = other.scales[index];
        }
        #[unroll]
        for index in 0..accesses {
            self.accesses[index] = other.accesses[index];
        }
    }

    /// Pair number `pair` of this lane's row of A in atom number `across`.
    fn factors(&self, #[comptime] across: usize, #[comptime] pair: usize) -> u32 {
        let (depth, width) = comptime![(self.code.patch().column(), self.code.widths()[0])];
        let (first, second) = comptime![self.code.places(pair)];
        let access = self.accesses[comptime![(across * depth + first) / width]];
        pair_of::<T>(access.extract(first % width), access.extract(second % width))
    }

    /// Pair number `pair` of row `n` of the weights, as floats.
    fn weights(&self, #[comptime] n: usize, #[comptime] pair: usize) -> u32 {
        let code = comptime![self.code];
        let (per_word, bits) = comptime![(code.format.values.per_word(), code.format.bits())];
        let (first, second) = comptime![code.places(pair)];
        // Each half of a word gets one of the two values, at the same place.
        let halves = if comptime![code.format.major == Major::K] {
            self.lines[n].extract(first / per_word) >> comptime![(first % per_word * bits) as u32]
        } else {
            let (low, high) =
                (self.lines[first].extract(n / per_word), self.lines[second].extract(n / per_word));
            let both = if comptime![n % per_word < per_word / 2] {
                (low & 0xffff) | (high << 16)
            } else {
                (low >> 16) | (high & 0xffff_0000u32)
            };
            both >> comptime![(n * bits % 16) as u32]
        };
        let (part, parts) = comptime![(code.scaled(), code.patch() / code.scaled())];
        let row = comptime![n / part.row() * parts.column()];
        let scales = pair_of::<T>(
            rounded::<S, T>(self.scales[comptime![row + first / part.column()]]),
            rounded::<S, T>(self.scales[comptime![row + second / part.column()]]),
        );
        dequantize_pair(halves, scales, code.format, code.math)
    }
}
