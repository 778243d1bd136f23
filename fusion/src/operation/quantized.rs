//! Burn's quantized matrices that Kerf's GEMM can read as they lie.

use super::{ViewKind, kerf_dtype};
use burn_cubecl::fusion::CubeFusionHandle;
use burn_std::{
    DType,
    quantization::{QuantMode, QuantStore, QuantValue},
};
use kerf_core::TensorLayout;
use kerf_gemm::{PackedAxis, Quantization, QuantizedType};

/// One matrix of int8 or int4, with one level of scales.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Packed {
    pub words: TensorLayout,
    pub scales: TensorLayout,
    values: QuantizedType,
    /// Whether a word's values lie along the first axis.
    is_along_k: bool,
    block: Option<[usize; 2]>,
}

impl Packed {
    /// The scheme is the handle's, since that in Burn's stream does not follow a transpose.
    pub fn of(tensor: &CubeFusionHandle, shape: &[usize]) -> Option<Self> {
        let (DType::QFloat(scheme), scales) = (tensor.dtype, &tensor.qparams.as_ref()?.scales) else {
            return None;
        };
        let ([batch @ .., k, n], [.., down, across]) = (shape, &tensor.strides[..]) else { return None };
        let is_matrix = batch.iter().all(|&extent| extent == 1) && k * n > 0 && tensor.tiles.is_none();
        if !is_matrix || scheme.mode != QuantMode::Symmetric || scheme.num_levels() != 1 {
            return None;
        }
        let values = match scheme.value {
            QuantValue::Q8F | QuantValue::Q8S => QuantizedType::Int8,
            QuantValue::Q4F | QuantValue::Q4S => QuantizedType::Int4,
            QuantValue::E4M3 => QuantizedType::E4M3,
            QuantValue::E5M2 => QuantizedType::E5M2,
            _ => return None,
        };
        let (mut extents, mut strides, per_word) = ([*k, *n], [*down, *across], values.per_word());
        let axis = match scheme.store {
            QuantStore::PackedU32(from_last @ 0..=1) => 1 - from_last,
            // Single bytes are words too, where their lines are aligned.
            QuantStore::Native if values != QuantizedType::Int4 => {
                let axis = (0..2).rfind(|&axis| strides[axis] == 1 && strides[1 - axis] % per_word == 0)?;
                strides[1 - axis] /= per_word;
                axis
            }
            _ => return None,
        };
        let block = scheme.block_size().map(|block| block.to_dim_vec(shape.len()));
        let block = block.map(|sides| [0, 1].map(|side| usize::from(sides[batch.len() + side])));
        if extents[axis] % per_word > 0 || block.is_some_and(|block| block[axis] % per_word > 0) {
            return None;
        }
        extents[axis] /= per_word;

        let dtype = kerf_dtype(scales.dtype).filter(|dtype| dtype.is_float())?;
        let scales = match block {
            Some(block) => TensorLayout::new(dtype, &[k.div_ceil(block[0]), n.div_ceil(block[1])])
                .with_strides(scales.metadata.strides().last_chunk::<2>()?),
            None => TensorLayout::new(dtype, &[1, 1]),
        };
        let words = TensorLayout::new(kerf_core::DType::U32, &extents).with_strides(&strides);
        Some(Self { words, scales, values, is_along_k: axis == 0, block })
    }

    /// The same matrix after a view from the shape `from` to `to`, if that only transposes it or adds axes of length 1.
    pub fn viewed(&self, kind: &ViewKind, from: &[usize], to: &[usize]) -> Option<Self> {
        let rank = from.len();
        match kind {
            ViewKind::Reshape if from.last_chunk::<2>() == to.last_chunk() => Some(self.clone()),
            ViewKind::Permute(axes) if axes.ends_with(&[rank - 1, rank - 2]) => Some(Self {
                words: self.words.clone().transposed(),
                scales: self.scales.clone().transposed(),
                values: self.values,
                is_along_k: !self.is_along_k,
                block: self.block.map(|[k, n]| [n, k]),
            }),
            _ => None,
        }
    }

    pub fn quantization(&self) -> Quantization {
        let axis = if self.is_along_k { PackedAxis::K } else { PackedAxis::N };
        let whole = Quantization::new(self.values, axis, self.scales.clone());
        match self.block {
            Some(block) => whole.with_block(block),
            None => whole,
        }
    }
}
