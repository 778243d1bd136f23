//! Burn's types as Kerf sees them.

use burn_std::{BoolStore, DType};
use kerf_core::DType as KerfType;

/// How Kerf reads a tensor of Burn's type, unless it is quantized.
pub fn kerf_dtype(dtype: DType) -> Option<KerfType> {
    Some(match dtype {
        DType::F64 => KerfType::F64,
        DType::F32 | DType::Flex32 => KerfType::F32,
        DType::F16 => KerfType::F16,
        DType::BF16 => KerfType::BF16,
        DType::I64 => KerfType::I64,
        DType::I32 => KerfType::I32,
        DType::I16 => KerfType::I16,
        DType::I8 => KerfType::I8,
        DType::U64 => KerfType::U64,
        DType::U32 | DType::Bool(BoolStore::U32) => KerfType::U32,
        DType::U16 => KerfType::U16,
        DType::U8 | DType::Bool(BoolStore::U8 | BoolStore::Native) => KerfType::U8,
        DType::QFloat(_) => return None,
    })
}

/// Whether Kerf's expressions can hold values of this type.
pub fn is_computed(dtype: DType) -> bool {
    !matches!(dtype, DType::F64 | DType::QFloat(_))
}

pub fn is_integer(dtype: DType) -> bool {
    dtype.is_int() || dtype.is_uint()
}

pub fn is_quantized(dtype: DType) -> bool {
    matches!(dtype, DType::QFloat(_))
}
