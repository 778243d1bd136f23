//! The thread level: an accumulator in registers, updated by multiply-adds.

use crate::DType;
use cubecl::prelude::*;
use kerf_layout::{AlignedArray, Fragment, MatrixCoord, PitchLinearCoord};

/// The neighbouring elements that a thread loads, accumulates and stores as one access.
pub const ACCESS: usize = 4;
pub type Access = Const<ACCESS>;

/// A cast from `dtype`. NVIDIA's compiler takes three instructions for a pair of bf16 where two will do. Only its vectors have eight.
#[cube]
pub fn widen<T: Scalar, Acc: Scalar, S: Size>(
    stored: AlignedArray<T, S>,
    #[comptime] dtype: DType,
) -> AlignedArray<Acc, S> {
    let width = S::value().comptime();
    if comptime![dtype == DType::BF16 && width == 8] {
        let pairs = Vector::<u32, Const<4>>::reinterpret(stored);
        let mut values = AlignedArray::<f32, S>::empty();
        #[unroll]
        for pair in 0..4usize {
            values.insert(2 * pair, f32::reinterpret(pairs.extract(pair) << 16));
            values.insert(2 * pair + 1, f32::reinterpret(pairs.extract(pair) & 0xffff_0000u32));
        }
        AlignedArray::<Acc, S>::cast_from(values)
    } else {
        AlignedArray::<Acc, S>::cast_from(stored)
    }
}

#[derive(CubeType)]
pub struct ThreadTile<Acc: Numeric> {
    registers: Fragment<Acc, Access>,
    #[cube(comptime)]
    extent: MatrixCoord,
}

#[cube]
impl<Acc: Numeric> ThreadTile<Acc> {
    pub fn new(#[comptime] extent: MatrixCoord) -> ThreadTile<Acc> {
        let mut registers = Fragment::<Acc, Access>::new(comptime![PitchLinearCoord::new(
            extent.column() / ACCESS,
            extent.row()
        )]);
        registers.clear();
        ThreadTile::<Acc> { registers, extent }
    }

    /// Adds the outer product of a column of A and a row of B.
    pub fn accumulate(&mut self, a: &Fragment<Acc, Access>, b: &Fragment<Acc, Access>) {
        let mut registers = self.registers.writer();
        #[unroll]
        for row in 0..comptime![self.extent.row()] {
            let a = AlignedArray::<Acc, Access>::new(a.reader().get(row / ACCESS).extract(row % ACCESS));
            let mut b = b.reader();
            #[unroll]
            for _ in 0..comptime![self.extent.column() / ACCESS] {
                let sum = a * b.next() + registers.current();
                registers.push(sum);
            }
        }
    }

    /// One access of a row. The row is chosen at run time, so that what follows is compiled once for all rows.
    pub fn access(&self, row: usize, #[comptime] access: usize) -> AlignedArray<Acc, Access> {
        let registers = self.registers.reader();
        let mut chosen = registers.at(access, 0usize);
        #[unroll]
        for candidate in 1..comptime![self.extent.row()] {
            chosen = select(row == candidate, registers.at(access, candidate), chosen);
        }
        chosen
    }
}
