//! Element types.

use cubecl::{
    ir::{ElemType, FloatKind, IntKind, UIntKind},
    server::Handle,
};
use enumset::EnumSetType;
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;
use strum::{Display, EnumString, VariantNames};

/// The type of a tensor's elements.
///
/// Floats of up to 32 bits accumulate in f32, and f64 in f64. Integers accumulate in 32 or 64 bits
/// and wrap. An epilogue reads a mask as [`U8`](Self::U8) or [`U32`](Self::U32), where zero is false.
#[derive(Debug, Hash, Display, EnumSetType, EnumString, VariantNames, Serialize, Deserialize)]
#[enumset(no_ops)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    F16,
    BF16,
    F32,
    F64,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    /// FP8 with four bits of exponent, and no infinity. Only the operands of a GEMM can be FP8.
    E4M3,
    /// FP8 with five bits of exponent.
    E5M2,
}

impl DType {
    /// The size of an element in bytes.
    pub fn size(self) -> usize {
        self.element().size()
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        self.element().is_float() || self.is_fp8()
    }

    /// The type that kernels move it as.
    pub fn element(self) -> ElemType {
        self.into()
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4M3 | Self::E5M2)
    }

    pub fn accumulator(self) -> Self {
        match self {
            Self::F16 | Self::BF16 | Self::F32 | Self::E4M3 | Self::E5M2 => Self::F32,
            Self::F64 => Self::F64,
            Self::I8 | Self::I16 | Self::I32 => Self::I32,
            Self::U8 | Self::U16 | Self::U32 => Self::U32,
            Self::I64 | Self::U64 => self,
        }
    }

    #[doc(hidden)]
    pub fn is_signed(self) -> bool {
        self.element().is_signed_int()
    }

    /// The integer type of its size, which is 32 or 64 bits.
    #[doc(hidden)]
    pub fn with_sign(self, is_signed: bool) -> Self {
        [[Self::U32, Self::I32], [Self::U64, Self::I64]][self.size() / 8][usize::from(is_signed)]
    }

    /// The numbers of an integer type.
    #[doc(hidden)]
    pub fn range(self) -> RangeInclusive<i128> {
        let count = 1 << (8 * self.size());
        if self.is_signed() { -count / 2..=count / 2 - 1 } else { 0..=count - 1 }
    }

    /// The number of an integer type that has the low bits of `value`.
    #[doc(hidden)]
    pub fn wrap(self, value: i128) -> i128 {
        let (lowest, highest) = self.range().into_inner();
        (value.wrapping_sub(lowest) & (highest - lowest)) + lowest
    }

    /// Whether `buffer` holds too many of these for 32-bit indices.
    pub fn is_huge(self, buffer: &Handle) -> bool {
        buffer.size_in_used() / self.size() as u64 > u32::MAX.into()
    }
}

impl From<DType> for ElemType {
    fn from(dtype: DType) -> Self {
        match dtype {
            DType::F16 => Self::Float(FloatKind::F16),
            DType::BF16 => Self::Float(FloatKind::BF16),
            DType::F32 => Self::Float(FloatKind::F32),
            DType::F64 => Self::Float(FloatKind::F64),
            DType::I8 => Self::Int(IntKind::I8),
            DType::I16 => Self::Int(IntKind::I16),
            DType::I32 => Self::Int(IntKind::I32),
            DType::I64 => Self::Int(IntKind::I64),
            // Only tensor cores read the numbers of FP8.
            DType::U8 | DType::E4M3 | DType::E5M2 => Self::UInt(UIntKind::U8),
            DType::U16 => Self::UInt(UIntKind::U16),
            DType::U32 => Self::UInt(UIntKind::U32),
            DType::U64 => Self::UInt(UIntKind::U64),
        }
    }
}
