//! Reducing the terms of each row of a table, once their indices are sorted.
//!
//! The terms of a row are a *run* of the sorted list. A run may be any length, so long ones are summed by *levels* first. A
//! *chunk* of level 1 is 32 aligned terms, and one of each further level is 32 chunks of the level below. A chunk that lies
//! inside one run gets a total. A row then walks its run by the largest chunks that fit:
//!
//! ```text
//! sorted    . . a a a a a a a a a a a a a b b     with chunks of 2, for the drawing
//! level 1       [a] [a] [a] [a] [a] [a]
//! level 2           [  a  ] [  a  ]
//! row a         ^^^ ^^^^^^^ ^^^^^^^ ^^^ ^
//! ```
//!
//! The order of the terms follows from the indices alone, so the bits repeat.

use super::{
    reduce::{combine_each, identity},
    tensor::Strided,
    walk::Access,
};
use crate::problem::Reduction;
use cubecl::prelude::*;
use kerf_core::DType;
use kerf_layout::AlignedArray;

/// The logarithm of a chunk's parts.
pub const CHUNK_BITS: usize = 5;
/// The terms that a thread has in flight.
const IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub threads: usize,
    pub width: usize,
    pub arithmetic: DType,
    /// With `None`, the last term takes the row's place.
    pub reduction: Option<Reduction>,
}

/// A *group* of threads takes one line: a chunk's total, or a row of the table.
#[derive(CubeType, CubeLaunch)]
pub struct Runs {
    pub sorted: Strided,
    pub terms: Strided,
    /// The chunks' totals, level after level. There are none without levels.
    pub totals: Sequence<Strided>,
    /// What the table starts as, unless that is zero.
    pub initial: Sequence<Strided>,
    /// A launch without a table makes the totals of `level`. With one, that is the highest level.
    pub table: Sequence<Strided>,
    pub level: usize,
    pub count: usize,
    /// The lines of one matrix, and of all.
    pub lines: usize,
    pub all_lines: usize,
    pub line: usize,
    pub group_bits: usize,
}

#[cube]
pub fn scatter(runs: &Runs, #[comptime] code: Code) {
    let define!(A) = comptime![code.arithmetic.element()];
    let size!(N) = comptime![code.width];
    let (first, group) =
        (CUBE_POS_X as usize * code.threads + UNIT_POS_X as usize, 1usize << runs.group_bits);
    for thread in range_stepped(first, runs.all_lines * group, CUBE_COUNT_X as usize * code.threads) {
        let (line, column) = (thread >> runs.group_bits, (thread & (group - 1)) * code.width);
        if comptime![runs.table.len() == 0] {
            runs.total_chunk::<A, N>(line / runs.lines, line % runs.lines, column, group * code.width, code);
        } else {
            runs.write_row::<A, N>(line / runs.lines, line % runs.lines, column, group * code.width, code);
        }
    }
}

#[cube]
impl Runs {
    fn total_chunk<A: Numeric, N: Size>(
        &self,
        matrix: usize,
        chunk: usize,
        first: usize,
        step: usize,
        #[comptime] code: Code,
    ) {
        let (bits, totals) = (self.level * CHUNK_BITS, &self.totals[0usize]);
        if self.key(chunk << bits) == self.key(((chunk + 1) << bits) - 1) {
            for column in range_stepped(first, self.line, step) {
                let access = Access::along(column, self.line);
                let none = AlignedArray::<A, N>::new(identity::<A>(
                    comptime![code.reduction.unwrap()],
                    code.arithmetic,
                ));
                let (start, end) = (chunk << CHUNK_BITS, (chunk + 1) << CHUNK_BITS);
                let total = self.fold::<A, N>(none, matrix, self.level - 1, start, end, &access, code);
                totals.write::<A, N>(
                    totals.start(matrix, self.first_total(self.level) + chunk),
                    &access,
                    total,
                );
            }
        }
    }

    fn write_row<A: Numeric, N: Size>(
        &self,
        matrix: usize,
        row: usize,
        first: usize,
        step: usize,
        #[comptime] code: Code,
    ) {
        let (start, end) = self.run(row);
        for column in range_stepped(first, self.line, step) {
            let access = Access::along(column, self.line);
            let mut total = AlignedArray::<A, N>::new(A::from_int(0));
            if comptime![self.initial.len() > 0] {
                total = self.initial[0usize].read::<A, N>(self.initial[0usize].start(matrix, row), &access);
            }
            if comptime![code.reduction.is_none()] {
                if start < end {
                    total = self.term::<A, N>(matrix, end - 1, &access);
                }
            } else {
                let mut at = start;
                while at < end {
                    let level = self.largest_level(at, end);
                    let bits = level * CHUNK_BITS;
                    let next_chunk = ((at >> bits >> CHUNK_BITS) + 1) << CHUNK_BITS;
                    let stop = select(level == self.level, end >> bits, min(next_chunk, end >> bits));
                    total = self.fold::<A, N>(total, matrix, level, at >> bits, stop, &access, code);
                    at = stop << bits;
                }
            }
            self.table[0usize].write::<A, N>(self.table[0usize].start(matrix, row), &access, total);
        }
    }

    /// The level of the largest chunk that starts at `at` and ends by `end`. Level 0 is a term.
    fn largest_level(&self, at: usize, end: usize) -> usize {
        let mut level = 0usize;
        let mut size = comptime![1usize << CHUNK_BITS].runtime();
        while level < self.level && at & (size - 1) == 0 && at + size <= end {
            level += 1;
            size <<= CHUNK_BITS;
        }
        level
    }

    /// `initial`, combined with the terms or the chunks of `level` from `start` up to `end`.
    #[expect(clippy::too_many_arguments)]
    fn fold<A: Numeric, N: Size>(
        &self,
        initial: AlignedArray<A, N>,
        matrix: usize,
        level: usize,
        start: usize,
        end: usize,
        access: &Access,
        #[comptime] code: Code,
    ) -> AlignedArray<A, N> {
        let (reduction, first_total) = (comptime![code.reduction.unwrap()], self.first_total(level));
        let mut total = initial;
        for first in range_stepped(start, end, IN_FLIGHT) {
            let mut parts = Array::<AlignedArray<A, N>>::new(IN_FLIGHT);
            if level == 0 {
                #[unroll]
                for ahead in 0..IN_FLIGHT {
                    parts[ahead] = self.term::<A, N>(matrix, min(first + ahead, end - 1), access);
                }
            } else if comptime![self.totals.len() > 0] {
                let totals = &self.totals[0usize];
                #[unroll]
                for ahead in 0..IN_FLIGHT {
                    let chunk = first_total + min(first + ahead, end - 1);
                    parts[ahead] = totals.read::<A, N>(totals.start(matrix, chunk), access);
                }
            }
            #[unroll]
            for ahead in 0..IN_FLIGHT {
                if first + ahead < end {
                    total = combine_each::<A, N>(total, parts[ahead], reduction, code.arithmetic);
                }
            }
        }
        total
    }

    fn term<A: Numeric, N: Size>(&self, matrix: usize, place: usize, access: &Access) -> AlignedArray<A, N> {
        let origin = self.sorted.read_one::<u32>(self.count + place) as usize;
        self.terms.read::<A, N>(self.terms.start(matrix, origin), access)
    }

    /// How many chunks the levels below `level` have.
    fn first_total(&self, level: usize) -> usize {
        let mut first = 0usize;
        for below in 1..level {
            first += self.count >> (below * CHUNK_BITS);
        }
        first
    }

    /// Where the run of `row` starts and ends. The two searches go in step, so that their loads overlap.
    fn run(&self, row: usize) -> (usize, usize) {
        let mut start = 0usize;
        let mut end = 0usize;
        let mut rest = self.count;
        while rest > 1 {
            let half = rest / 2;
            start += select(self.key(start + half - 1) < row, half, 0usize);
            end += select(self.key(end + half - 1) <= row, half, 0usize);
            rest -= half;
        }
        (start + usize::cast_from(self.key(start) < row), end + usize::cast_from(self.key(end) <= row))
    }

    fn key(&self, place: usize) -> usize {
        self.sorted.read_one::<u32>(place) as usize
    }
}
