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

use crate::{operand::matrix::Matrix, problem::Format, schedule::Work};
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
    /// A lane's weights of one step, as `[n, k]`. Its loads keep the memory busy with no second stage.
    pub fn patch(&self) -> MatrixCoord {
        let per_word = self.format.values.per_word();
        if self.format.major == Major::K {
            MatrixCoord::new(8, 4 * per_word)
        } else {
            MatrixCoord::new(16, per_word)
        }
    }

    pub fn warps(&self) -> usize {
        if self.format.major == Major::K { 8 } else { 16 }
    }

    pub fn tile(&self) -> MatrixCoord {
        MatrixCoord::new(self.rows, self.patch().row() * LANES / QUAD)
    }

    pub fn depth(&self) -> usize {
        self.patch().column() * QUAD * self.warps()
    }

    /// The elements in one access of A, and the words in one of B.
    pub fn widths(&self) -> [usize; 2] {
        let words = self.format.major.along_and_across(self.patch() / self.format.word()).0;
        [self.patch().column().min(WIDEST_ACCESS / self.math.element_bytes()), words]
    }

    /// The largest part of a patch that has one scale, wherever the patch lies.
    fn scaled(&self) -> MatrixCoord {
        let part = |axis: usize| 1 << (self.patch()[axis] | self.format.block[axis]).trailing_zeros();
        MatrixCoord::new(part(0), part(1))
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
    let size!(W) = comptime![b.global.buffer.width];
    let (patch, slab, width) = comptime![(code.patch(), code.patch().column() * QUAD, a.global.buffer.width)];
    let (warp, lane) = (UNIT_POS_X as usize / LANES, UNIT_POS_X as usize % LANES);
    let row = work.place.origin.row() + lane / QUAD;
    let column = work.place.origin.column() + lane / QUAD * patch.row();
    let end = min((work.first_step + work.steps) * code.depth(), b.extent.column());
    let mut sums = Accumulator::<f32>::new(comptime![MatrixCoord::new(code.tile().column(), code.rows)]);

    for first in range_stepped(work.first_step * code.depth() + warp * slab, end, code.depth()) {
        // A patch outside B is read from its edge. Past N the sums are not stored, and past K the factors are zero.
        let k = first + lane % QUAD * patch.column();
        let at = MatrixCoord::new(min(column, b.extent.row() - patch.row()), min(k, end - patch.column()));
        let weights = Patch::<T, W>::load(b, at, code);
        let mut atoms = sums.atoms.writer();
        #[unroll]
        for access in 0..patch.column() / width {
            let mut factors = Sequence::<Sequence<u32>>::new();
            #[unroll]
            for across in 0..code.rows / ATOM.column() {
                let at = MatrixCoord::new(row + across * ATOM.column(), k + access * width);
                factors.push(load_pairs::<T>(a, work.place.batch, at, k < end, code));
            }
            #[unroll]
            for instruction in 0..width / LANE_DEPTH {
                let first_pair = comptime![access * width / 2 + 2 * instruction];
                #[unroll]
                for down in 0..patch.row() / 2 {
                    let mut operand = Vector::<u32, Words>::empty();
                    #[unroll]
                    for word in 0..4usize {
                        operand.insert(word, weights.pair(2 * down + word % 2, first_pair + word / 2));
                    }
                    #[unroll]
                    for across in 0..code.rows / ATOM.column() {
                        let mut pairs = Vector::<u32, Pair>::new(factors[across][2 * instruction]);
                        pairs.insert(1usize, factors[across][2 * instruction + 1]);
                        let atom = ptx::mma::<f32>(operand, pairs, atoms.at(across, down), code.math);
                        atoms.set_at(across, down, atom);
                    }
                }
            }
        }
    }
    sums
}

/// One access of a row of A, in the patch's pairs.
#[cube]
fn load_pairs<T: Numeric>(
    a: &Matrix,
    batch: Coord<3>,
    at: MatrixCoord,
    is_inside: bool,
    #[comptime] code: QuantizedCode,
) -> Sequence<u32> {
    let width = comptime![a.global.buffer.width];
    let size!(N) = width;
    let matrix = a.global.matrix::<T, N, RowMajor>(batch);
    let valid = usize::cast_from(is_inside && at.row() < a.extent.row());
    let access = matrix.read::<N>(matrix.offset(at), valid);
    let mut pairs = Sequence::new();
    #[unroll]
    for pair in 0..width / 2 {
        let (first, second) = comptime![code.places(pair)];
        pairs.push(pair_of::<T>(access.extract(first), access.extract(second)));
    }
    pairs
}

#[cube]
fn pair_of<T: Numeric>(first: T, second: T) -> u32 {
    let mut pair = Vector::<T, Pair>::new(first);
    pair.insert(1usize, second);
    u32::reinterpret(pair)
}

/// A lane's words of one step, line by line, and their scales, row by row.
#[derive(CubeType)]
struct Patch<T: Numeric, W: Size> {
    lines: Sequence<AlignedArray<u32, W>>,
    scales: Sequence<T>,
    #[cube(comptime)]
    code: QuantizedCode,
}

#[cube]
impl<T: Numeric, W: Size> Patch<T, W> {
    fn load(b: &Matrix, at: MatrixCoord, #[comptime] code: QuantizedCode) -> Patch<T, W> {
        let words = b.global.matrix::<u32, W, RowMajor>(Coord::<3>::new(0, 0, 0));
        let (first, is_along_k) = (at / comptime![code.format.word()], code.format.major == Major::K);
        let mut lines = Sequence::new();
        #[unroll]
        for line in 0..comptime![code.format.major.along_and_across(code.patch()).1] {
            let step = if is_along_k { MatrixCoord::new(line, 0) } else { MatrixCoord::new(0, line) };
            lines.push(*words.vector(words.offset(first + step)));
        }
        let (part, parts) = comptime![(code.scaled(), code.patch() / code.scaled())];
        let mut scales = Sequence::new();
        #[unroll]
        for index in 0..parts.count() {
            let (n, k) =
                comptime![(index / parts.column() * part.row(), index % parts.column() * part.column())];
            scales.push(b.scales[0usize].at::<T>(at + MatrixCoord::new(n, k)));
        }
        Patch::<T, W> { lines, scales, code }
    }

    /// The weights of row `n` and pair number `pair`, as floats.
    fn pair(&self, #[comptime] n: usize, #[comptime] pair: usize) -> u32 {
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
            self.scales[comptime![row + first / part.column()]],
            self.scales[comptime![row + second / part.column()]],
        );
        ptx::fma_pairs(as_floats(halves, bits, code.math), scales, MINUS_ZEROS, code.math)
    }
}

const BOTH_HALVES: u32 = 0x0001_0001;
const MINUS_ZEROS: u32 = 0x8000 * BOTH_HALVES;

/// The whole numbers in the lowest `bits` of each half, exactly.
///
/// A float whose last place is 1 takes a number into its mantissa, and subtracting that float leaves the number. The sign bit
/// is flipped for that, or where the mantissa is too short for it, goes into what is subtracted.
#[cube]
fn as_floats(halves: u32, #[comptime] bits: usize, #[comptime] math: Math) -> u32 {
    let (base, minus_one, mantissa) =
        comptime![if math == Math::F16 { (0x6400u32, 0xbc00u32, 10) } else { (0x4300, 0xbf80, 7) }];
    let (base, minus_one) = comptime![(base * BOTH_HALVES, minus_one * BOTH_HALVES)];
    let (sign, rest) = comptime![(BOTH_HALVES << (bits - 1), BOTH_HALVES * ((1 << (bits - 1)) - 1))];
    if comptime![bits <= mantissa] {
        let shifted = (halves & comptime![sign | rest]) ^ comptime![base | sign];
        ptx::fma_pairs(comptime![base | sign].runtime(), minus_one.runtime(), shifted, math)
    } else {
        ptx::fma_pairs((halves & sign) | base, minus_one.runtime(), (halves & rest) | base, math)
    }
}
