//! The main loop of a product with few rows or few columns. It only has to read the *wide* operand once, so nothing is
//! staged: each thread loads a square of it straight into registers, and what it needs of the *thin* one from the cache.
//!
//! Squares lie side by side across the tile, and one behind the other along K. Neighbouring threads take those that
//! are neighbours in memory:
//!
//! ```text
//! lines across the tile    k ->  0  2  4  6        lines along K    k ->  0  1  2  3
//!                                1  3  5  7                               4  5  6  7
//! ```

use crate::{
    operand::{computed::Computed, matrix::Matrix},
    schedule::Work,
};
use cubecl::prelude::*;
use kerf_core::{Major, Side, arch::ptx, thread::widen};
use kerf_layout::{AlignedArray, Coord, Layout, MatrixAxes, MatrixCoord, RowMajor};

/// What is compiled in. The tile's extent along the wide operand is an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct VectorCode {
    pub wide: Side,
    /// The direction of the wide operand's lines.
    pub major: Major,
    /// The rows of the thin operand that a thread multiplies.
    pub thin: usize,
    /// The side of a square, which is one access long.
    pub width: usize,
    pub threads: usize,
    /// Whether a thread asks for its next square early. A thin product has too few tiles to keep the memory busy.
    pub prefetches: bool,
    /// Whether it asks for its first square while the kernel before it still runs.
    pub starts_early: bool,
}

impl VectorCode {
    /// The depth of a step, in a tile that takes this many `rows` of the wide operand.
    pub fn depth(&self, rows: usize) -> usize {
        self.threads / (rows / self.width) * self.width
    }
}

/// This thread's square, counted across a tile of this many `rows` and along K.
#[cube]
pub fn square(rows: usize, #[comptime] code: VectorCode) -> MatrixCoord {
    let (thread, across) = (UNIT_POS_X as usize, rows / code.width);
    if code.major == Major::K {
        let along = code.threads / across;
        MatrixCoord::new(thread / along, thread % along)
    } else {
        MatrixCoord::new(thread % across, thread / across)
    }
}

/// This thread's share of the sums of `work`: for each thin row, one for each wide row of its square. If there is a
/// `prologue`, that computes the thin operand from its `row_sums`.
#[cube]
pub fn multiply<T: Numeric, Acc: Numeric, N: Size, L: Layout<Axes = MatrixAxes>>(
    wide: &Matrix,
    thin: &Matrix,
    prologue: &Sequence<Computed>,
    row_sums: &Sequence<f32>,
    work: &Work,
    rows: usize,
    #[comptime] code: VectorCode,
) -> Array<Acc> {
    let (batch, length) = (work.place.batch, wide.extent.column());
    let (is_along_k, dtype) = comptime![(code.major == Major::K, thin.global.buffer.dtype)];
    let own = square(rows, code);
    let row = work.place.origin[comptime![code.wide.axis()]] + own.row() * code.width;
    let depth = code.threads / (rows / code.width) * code.width;
    let end = min((work.first_step + work.steps) * depth, length);

    let mut sums = Array::<Acc>::new(comptime![code.thin * code.width]);
    #[unroll]
    for sum in 0..comptime![code.thin * code.width] {
        sums[sum] = Acc::cast_from(0u32);
    }
    for k in range_stepped(work.first_step * depth + own.column() * code.width, end, depth) {
        let mut lines = Sequence::<AlignedArray<T, N>>::new();
        #[unroll]
        for line in 0..code.width {
            let at =
                if is_along_k { MatrixCoord::new(row + line, k) } else { MatrixCoord::new(row, k + line) };
            if comptime![wide.scales.len() == 1] {
                let at = inside(wide, at, code.major, code.width);
                lines.push(AlignedArray::<T, N>::cast_from(
                    wide.scales[0usize].dequantize::<T>(&wide.global, at),
                ));
            } else {
                lines.push(read::<T, N, L>(wide, batch, at, code.major));
            }
        }
        let mut factors = Sequence::<AlignedArray<Acc, N>>::new();
        #[unroll]
        for thin_row in 0..code.thin {
            let access = if comptime![prologue.len() == 1] {
                AlignedArray::<T, N>::cast_from(
                    prologue[0usize].access::<N>(row_sums, thin_row, code.thin, k),
                )
            } else {
                read::<T, N, RowMajor>(thin, batch, MatrixCoord::new(thin_row, k), Major::K)
            };
            factors.push(widen::<T, Acc, N>(access, dtype));
        }
        if code.prefetches {
            if k + depth < end {
                prefetch::<T, L>(wide, batch, MatrixCoord::new(row, k + depth), code);
            }
        }
        #[unroll]
        for along in 0..code.width {
            if k + along < length {
                #[unroll]
                for across in 0..code.width {
                    let (line, element) =
                        comptime![if is_along_k { (across, along) } else { (along, across) }];
                    let value = widen::<T, Acc, N>(lines[line], dtype).extract(element);
                    #[unroll]
                    for thin_row in 0..code.thin {
                        sums[comptime![thin_row * code.width + across]] +=
                            value * factors[thin_row].extract(along);
                    }
                }
            }
        }
    }
    sums
}

/// An access along a line of `major`. What lies outside is read from the edge, so that no load waits for a branch.
#[cube]
fn read<T: Numeric, N: Size, L: Layout<Axes = MatrixAxes>>(
    operand: &Matrix,
    batch: Coord<3>,
    at: MatrixCoord,
    #[comptime] major: Major,
) -> AlignedArray<T, N> {
    let width = comptime![operand.global.buffer.width];
    let size!(S) = width;
    let matrix = operand.global.matrix::<T, S, L>(batch);
    if width > 1 {
        AlignedArray::<T, N>::cast_from(*matrix.vector(matrix.offset(inside(operand, at, major, width))))
    } else {
        let mut values = AlignedArray::<T, N>::empty();
        #[unroll]
        for element in 0..N::value() {
            let step =
                if major == Major::K { MatrixCoord::new(0, element) } else { MatrixCoord::new(element, 0) };
            values.insert(
                element,
                matrix.vector(matrix.offset(inside(operand, at + step, major, width))).extract(0usize),
            );
        }
        values
    }
}

/// Starts this thread's first square of `work` on its way to the L2.
#[cube]
pub fn prefetch_start<T: Numeric, L: Layout<Axes = MatrixAxes>>(
    wide: &Matrix,
    work: &Work,
    rows: usize,
    #[comptime] code: VectorCode,
) {
    let (own, depth) = (square(rows, code), code.threads / (rows / code.width) * code.width);
    let row = work.place.origin[comptime![code.wide.axis()]] + own.row() * code.width;
    let k = work.first_step * depth + own.column() * code.width;
    if k < wide.extent.column() {
        prefetch::<T, L>(wide, work.place.batch, MatrixCoord::new(row, k), code);
    }
}

/// Starts the square at `at` on its way to the L2.
#[cube]
fn prefetch<T: Numeric, L: Layout<Axes = MatrixAxes>>(
    operand: &Matrix,
    batch: Coord<3>,
    at: MatrixCoord,
    #[comptime] code: VectorCode,
) {
    let width = comptime![operand.global.buffer.width];
    let size!(S) = width;
    let matrix = operand.global.matrix::<T, S, L>(batch);
    #[unroll]
    for line in 0..code.width {
        let step = if code.major == Major::K { MatrixCoord::new(line, 0) } else { MatrixCoord::new(0, line) };
        ptx::prefetch::<T, S>(matrix.vector(matrix.offset(inside(operand, at + step, code.major, width))));
    }
}

/// The nearest place to `at` where a vector of `width` starts.
#[cube]
fn inside(
    operand: &Matrix,
    at: MatrixCoord,
    #[comptime] major: Major,
    #[comptime] width: usize,
) -> MatrixCoord {
    let (rows, columns) = comptime![if major == Major::K { (1, width) } else { (width, 1) }];
    MatrixCoord::new(
        min(at.row(), operand.extent.row() - rows),
        min(at.column(), operand.extent.column() - columns),
    )
}
