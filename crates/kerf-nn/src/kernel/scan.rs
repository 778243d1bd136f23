//! A thread walks one *chunk* of an axis, for one access of the lines across it.

use super::{
    reduce::{combine_each, identity},
    tensor::Strided,
    walk::Access,
};
use crate::problem::Reduction;
use cubecl::prelude::*;
use kerf_core::DType;
use kerf_layout::AlignedArray;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Code {
    pub threads: usize,
    pub width: usize,
    pub arithmetic: DType,
    pub reduction: Reduction,
    /// Whether it writes every running total, or only each chunk's last.
    pub writes_each: bool,
}

#[derive(CubeType, CubeLaunch)]
pub struct Chunks {
    pub from: Strided,
    pub to: Strided,
    /// The running total at the end of each chunk, if that is known.
    pub carries: Sequence<Strided>,
    pub length: usize,
    pub chunk: usize,
    pub chunks: usize,
    pub line: usize,
    pub accesses: usize,
    pub items: usize,
}

#[cube]
pub fn scan(chunks: &Chunks, #[comptime] code: Code) {
    let define!(A) = comptime![code.arithmetic.element()];
    let size!(N) = comptime![code.width];
    let first = CUBE_POS_X as usize * code.threads + UNIT_POS_X as usize;
    for item in range_stepped(first, chunks.items, CUBE_COUNT_X as usize * code.threads) {
        let access = Access::along(item % chunks.accesses * code.width, chunks.line);
        let (matrix, chunk) =
            (item / chunks.accesses / chunks.chunks, item / chunks.accesses % chunks.chunks);
        let mut total = AlignedArray::<A, N>::new(identity::<A>(code.reduction, code.arithmetic));
        if comptime![chunks.carries.len() > 0] {
            if chunk > 0 {
                let carries = &chunks.carries[0usize];
                total = carries.read::<A, N>(carries.start(matrix, chunk - 1), &access);
            }
        }
        for place in chunk * chunks.chunk..min((chunk + 1) * chunks.chunk, chunks.length) {
            let term = chunks.from.read::<A, N>(chunks.from.start(matrix, place), &access);
            total = combine_each::<A, N>(total, term, code.reduction, code.arithmetic);
            if comptime![code.writes_each] {
                chunks.to.write::<A, N>(chunks.to.start(matrix, place), &access, total);
            }
        }
        if comptime![!code.writes_each] {
            chunks.to.write::<A, N>(chunks.to.start(matrix, chunk), &access, total);
        }
    }
}
