//! An operand of [quantized](crate::Quantization) values: words, and the scales that make floats of them.

use super::fp8::{self, BOTH_HALVES, MINUS_ZEROS};
use crate::problem::{Format, Quantized};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    Major,
    arch::{Math, ptx},
    global::{Global, MatrixBatch, Slabs},
    thread::{ACCESS, Access},
    warp::accumulator::Pair,
};
use kerf_layout::{AlignedArray, Coord, MatrixCoord, RowMajor};

#[derive(CubeType, CubeLaunch)]
pub struct Scales {
    pub global: Global,
    #[cube(comptime)]
    pub format: Format,
}

impl ScalesLaunch {
    pub(crate) fn of(quantized: &Quantized, handle: &Handle) -> Self {
        // Accesses of one element ask nothing of the extent.
        let scales =
            MatrixBatch { matrices: &quantized.scales, extent: MatrixCoord::new(1, 1), slabs: Slabs(&[]) };
        Self { global: scales.bind(handle, 0, 1, false), format: quantized.format }
    }
}

/// A scale in the type of the product, as Burn takes it.
#[cube]
pub fn rounded<S: Numeric, T: Numeric>(scale: S) -> T {
    T::cast_from(f32::cast_from(scale))
}

#[cube]
impl Scales {
    /// The scale of the value at `at`. `S` is the buffer's type.
    pub fn stored<S: Numeric>(&self, at: MatrixCoord) -> S {
        let scales = self.global.matrix::<S, Const<1>, RowMajor>(Coord::<3>::new(0, 0, 0));
        scales.vector(scales.offset(at / comptime![self.format.block])).extract(0usize)
    }

    /// One access of weights along the packed axis, from the value at `at` on.
    pub fn dequantize<T: Numeric>(&self, words: &Global, at: MatrixCoord) -> AlignedArray<T, Access> {
        let (format, bits) = comptime![(self.format, self.format.bits())];
        let words = words.matrix::<u32, Const<1>, RowMajor>(Coord::<3>::new(0, 0, 0));
        let word = words.vector(words.offset(at / comptime![format.word()])).extract(0usize);
        let along = if comptime![format.major == Major::K] { at.column() } else { at.row() };
        let word = word >> (along % comptime![format.values.per_word()] * bits) as u32;

        let mut values = AlignedArray::<f32, Access>::empty();
        #[unroll]
        for index in 0..ACCESS {
            if comptime![format.values.fp8().is_some()] {
                values.insert(
                    index,
                    fp8::as_f32(
                        word >> comptime![(bits * index) as u32],
                        comptime![format.values.fp8().unwrap()],
                    ),
                );
            } else {
                // The value goes to the top, and comes down with its sign.
                let top = i32::reinterpret(word << comptime![(32 - bits * (index + 1)) as u32]);
                values.insert(index, f32::cast_from(top >> comptime![(32 - bits) as i32]));
            }
        }
        let define!(S) = comptime![self.global.buffer.dtype.element()];
        let scale = AlignedArray::<f32, Access>::new(f32::cast_from(rounded::<S, T>(self.stored::<S>(at))));
        AlignedArray::<T, Access>::cast_from(values * scale)
    }
}

#[cube]
pub fn pair_of<T: Numeric>(first: T, second: T) -> u32 {
    let mut pair = Vector::<T, Pair>::new(first);
    pair.insert(1usize, second);
    u32::reinterpret(pair)
}

/// The two weights whose values are in the lowest bits of each half, and whose `scales` are a pair of `math`'s type.
#[cube]
pub fn dequantize_pair(halves: u32, scales: u32, #[comptime] format: Format, #[comptime] math: Math) -> u32 {
    let values = if comptime![format.values.fp8().is_some()] {
        fp8::as_pair(halves, comptime![format.values.fp8().unwrap()], math)
    } else {
        as_floats(halves, comptime![format.bits()], math)
    };
    ptx::fma_pairs(values, scales, MINUS_ZEROS, math)
}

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
        let shifted = ptx::mask_and_flip(halves, comptime![sign | rest], comptime![base | sign]);
        ptx::fma_pairs(comptime![base | sign].runtime(), minus_one.runtime(), shifted, math)
    } else {
        ptx::fma_pairs(
            ptx::mask_and_flip(halves, sign, base),
            minus_one.runtime(),
            ptx::mask_and_flip(halves, rest, base),
            math,
        )
    }
}
