//! The description of a B whose values are quantized.

use crate::limits;
use kerf_core::{DType, TensorLayout};

/// The type of a quantized value. A whole number is in two's complement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display)]
#[strum(serialize_all = "lowercase")]
#[non_exhaustive]
pub enum QuantizedType {
    /// Four to a word.
    Int8,
    /// Eight to a word.
    Int4,
    /// Four of [`DType::E4M3`] to a word.
    E4M3,
    /// Four of [`DType::E5M2`] to a word.
    E5M2,
}

impl QuantizedType {
    /// How many values a word holds.
    pub fn per_word(self) -> usize {
        match self {
            Self::Int8 | Self::E4M3 | Self::E5M2 => 4,
            Self::Int4 => 8,
        }
    }

    /// Its type, unless it is a whole number.
    pub fn fp8(self) -> Option<DType> {
        match self {
            Self::Int8 | Self::Int4 => None,
            Self::E4M3 => Some(DType::E4M3),
            Self::E5M2 => Some(DType::E5M2),
        }
    }
}

/// The axis of B along which the values of a word are neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, strum::Display, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[non_exhaustive]
pub enum PackedAxis {
    /// Down a column.
    K,
    /// Along a row, which is Burn's default.
    N,
}

/// How to read a B that is one matrix of `u32` words. See [`Gemm::with_quantized_b`](crate::Gemm::with_quantized_b).
///
/// The first value of a word has its lowest bits. A weight is its value times its scale, where first the scale and then the
/// product are rounded to A's type, as in Burn's `dequantize`.
///
/// ```
/// use cubecl::prelude::*;
/// use kerf_gemm::{Buffers, DType, Gemm, PackedAxis, Quantization, QuantizedType, TensorLayout};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let client = cubecl::Device::wgpu(Default::default())?.client();
/// let (x, scale) = (client.create_from_slice(f32::as_bytes(&[1., 10.])), client.create_from_slice(f32::as_bytes(&[0.5])));
/// let words = client.create_from_slice(i8::as_bytes(&[1, 2, 3, 4, -1, 0, 0, 1]));
/// let y = client.empty(4 * size_of::<f32>());
///
/// let floats = |shape: &[usize]| TensorLayout::new(DType::F32, shape);
/// Gemm::new(floats(&[1, 2]), TensorLayout::new(DType::U32, &[2, 1]), [floats(&[1, 4])])
///     .with_quantized_b(Quantization::new(QuantizedType::Int8, PackedAxis::N, floats(&[1, 1])))
///     .launch(&client, &Buffers::new(&x, &words, &[&y]).with_inputs(&[&scale]))?;
///
/// assert_eq!(f32::from_bytes(&client.read_one(y)?), [-4.5, 1., 1.5, 7.]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quantization {
    pub(crate) values: QuantizedType,
    pub(crate) axis: PackedAxis,
    pub(crate) scales: TensorLayout,
    pub(crate) block: [usize; 2],
}

impl Quantization {
    /// With one scale for all of B, so `scales` is `[1, 1]`. It is f16, bf16 or f32.
    pub fn new(values: QuantizedType, axis: PackedAxis, scales: TensorLayout) -> Self {
        Self { values, axis, scales, block: [limits::EXTENT; 2] }
    }

    /// Gives a scale to each block of `[k, n]` values instead, so `scales` has B's shape divided by that and rounded up.
    /// A block holds whole words.
    pub fn with_block(self, block: [usize; 2]) -> Self {
        Self { block, ..self }
    }

    /// The values of one word, along K and along N.
    pub(crate) fn word(&self) -> [usize; 2] {
        [PackedAxis::K, PackedAxis::N].map(|axis| if axis == self.axis { self.values.per_word() } else { 1 })
    }
}
