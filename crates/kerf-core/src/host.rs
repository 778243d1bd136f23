//! What references and tests share: the elements of a buffer as f64, and which samples and seeds to take.

use crate::{DType, TensorLayout};
use cubecl::num_traits::ToPrimitive;
use cubecl_common::{e4m3, e5m2};
use half::{bf16, f16};
use std::ops::Range;

#[inline(always)]
fn read<T: bytemuck::Pod + ToPrimitive>(bytes: &[u8], index: usize) -> f64 {
    bytemuck::pod_read_unaligned::<T>(&bytes[index * size_of::<T>()..][..size_of::<T>()])
        .to_f64()
        .unwrap_or(f64::NAN)
}

macro_rules! codecs {
    ($($dtype:ident: $type:ty = $from_f64:expr),* $(,)?) => {
        /// Element number `index` of a buffer.
        pub fn decode(dtype: DType, bytes: &[u8], index: usize) -> f64 {
            match dtype {
                $(DType::$dtype => read::<$type>(bytes, index),)*
            }
        }

        /// The sum of `terms` products, and that of their magnitudes. Each operand is a buffer, a first element and a step.
        pub fn dot(dtype: DType, terms: usize, a: (&[u8], usize, usize), b: (&[u8], usize, usize)) -> (f64, f64) {
            let (mut sum, mut magnitude) = (0.0, 0.0);
            match dtype {
                $(DType::$dtype => for index in 0..terms {
                    let term = read::<$type>(a.0, a.1 + index * a.2) * read::<$type>(b.0, b.1 + index * b.2);
                    sum += term;
                    magnitude += term.abs();
                })*
            }
            (sum, magnitude)
        }

        /// Sets element number `index` of a buffer. Floats round to nearest, and integers wrap.
        pub fn encode(dtype: DType, bytes: &mut [u8], index: usize, value: f64) {
            let element = &mut bytes[index * dtype.size()..][..dtype.size()];
            match dtype {
                $(DType::$dtype => element.copy_from_slice(bytemuck::bytes_of::<$type>(&$from_f64(value))),)*
            }
        }
    };
}

// 16-bit floats go through f32, as in the kernels. `from_f64` drops low bits, and so takes a value near a tie for one.
codecs! {
    F16: f16 = |x| f16::from_f32(x as f32),
    BF16: bf16 = |x| bf16::from_f32(x as f32),
    F32: f32 = |x| x as f32,
    F64: f64 = |x| x,
    I8: i8 = |x| x as i64 as i8,
    I16: i16 = |x| x as i64 as i16,
    I32: i32 = |x| x as i64 as i32,
    I64: i64 = |x| x as i64,
    U8: u8 = |x| x as i64 as u8,
    U16: u16 = |x| x as i64 as u16,
    U32: u32 = |x| x as i64 as u32,
    U64: u64 = |x| x as i64 as u64,
    E4M3: e4m3 = e4m3::from_f64,
    E5M2: e5m2 = e5m2::from_f64,
}

/// `value` as a tensor of `dtype` would hold it.
pub fn round(dtype: DType, value: f64) -> f64 {
    let mut bytes = [0; 8];
    encode(dtype, &mut bytes, 0, value);
    decode(dtype, &bytes, 0)
}

/// The distance from 1 to the next float of `dtype`, or zero for integers.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::EPSILON.into(),
        DType::BF16 => bf16::EPSILON.into(),
        DType::F32 => f32::EPSILON.into(),
        DType::F64 => f64::EPSILON,
        DType::E4M3 => 0.125,
        DType::E5M2 => 0.25,
        _ => 0.0,
    }
}

/// The position of element number `element` of `shape`, in row-major order.
pub fn position(shape: &[usize], mut element: usize) -> Vec<usize> {
    let mut position = vec![0; shape.len()];
    for (index, extent) in position.iter_mut().zip(shape).rev() {
        (*index, element) = (element % extent, element / extent);
    }
    position
}

/// Where `layout`, broadcast from the right, keeps the element at `position`.
pub fn offset(layout: &TensorLayout, position: &[usize]) -> usize {
    let axes = layout.axes().zip(&position[position.len() - layout.shape().len()..]);
    layout.offset()
        + axes.map(|((extent, stride), index)| if extent == 1 { 0 } else { index * stride }).sum::<usize>()
}

/// Positions to check in a tensor of `shape`: the first, the last and a scatter between.
pub fn samples(shape: &[usize], samples: usize) -> impl Iterator<Item = Vec<usize>> {
    let count: usize = shape.iter().product();
    // Multiples of the golden ratio spread evenly and fall into step with no tile.
    let scattered = (0..samples)
        .map(move |sample| ((sample as f64 * 0.618_033_988_749_895).fract() * count as f64) as usize);
    scattered
        .chain(count.checked_sub(1))
        .filter(move |&element| element < count)
        .map(|element| position(shape, element))
}

/// The seeds of a random test: the `usual` ones, unless `variable` has a count or a range such as `100..150`.
///
/// # Panics
///
/// It has anything else.
pub fn seeds(variable: &str, usual: Range<u64>) -> Range<u64> {
    let Ok(text) = std::env::var(variable) else { return usual };
    let (start, end) = text.split_once("..").unwrap_or(("0", &text));
    let number = |part: &str| {
        part.parse().unwrap_or_else(|_| panic!("{variable} is `{text}`, not COUNT or START..END"))
    };
    number(start)..number(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_just_past_a_tie_rounds_away_from_it() {
        for dtype in [DType::F16, DType::BF16, DType::E4M3, DType::E5M2] {
            let tie = 1.0 + epsilon(dtype) / 2.0;
            assert_eq!(round(dtype, tie), 1.0);
            assert_eq!(round(dtype, tie + epsilon(DType::F32)), 1.0 + epsilon(dtype));
        }
    }
}
