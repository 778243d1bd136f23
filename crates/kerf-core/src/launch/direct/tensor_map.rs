//! A tensor map, as the driver encodes it for an address.

use super::driver::checked;
use cubecl::{
    ir::{ElemType, FloatKind},
    prelude::*,
    server::TensorMapMeta,
};
use cudarc::driver::sys::{
    self, CUtensorMap, CUtensorMapDataType, CUtensorMapDataType::*, CUtensorMapFloatOOBfill::*,
    CUtensorMapInterleave::*, CUtensorMapL2promotion::*, CUtensorMapSwizzle, CUtensorMapSwizzle::*,
};
use std::mem::MaybeUninit;

/// All of a map but its address. The driver lists axes from the innermost on.
pub struct MapSpec {
    element: CUtensorMapDataType,
    shape: Vec<u64>,
    /// In bytes, and without the innermost.
    strides: Vec<u64>,
    steps: Vec<u32>,
    boxes: Boxes,
    swizzle: CUtensorMapSwizzle,
}

enum Boxes {
    Tiled(Vec<u32>),
    Im2col { corners: [Vec<i32>; 2], channels: u32, pixels: u32 },
}

impl MapSpec {
    /// `None` for a kind of map that Kerf does not make.
    pub fn of(map: &TensorMapMeta) -> Option<Self> {
        let is_usual = matches!(
            (map.interleave, map.prefetch, map.oob_fill),
            (TensorMapInterleave::None, TensorMapPrefetch::B128, OobFill::Zero)
        );
        let bytes = map.elem_ty.size();
        // Only a map that rounds looks at the values that it moves.
        let element = match (map.elem_ty, bytes) {
            (ElemType::Float(FloatKind::TF32), _) => CU_TENSOR_MAP_DATA_TYPE_TFLOAT32,
            (_, 1) => CU_TENSOR_MAP_DATA_TYPE_UINT8,
            (_, 2) => CU_TENSOR_MAP_DATA_TYPE_UINT16,
            (_, 4) => CU_TENSOR_MAP_DATA_TYPE_UINT32,
            _ => CU_TENSOR_MAP_DATA_TYPE_UINT64,
        };
        let words = |all: &[usize]| all.iter().rev().map(|&size| size as u32).collect();
        let boxes = match &map.format {
            TensorMapFormat::Tiled(tiled) => Boxes::Tiled(words(&tiled.tile_size)),
            TensorMapFormat::Im2col(patches) => Boxes::Im2col {
                corners: [&patches.pixel_box_lower_corner, &patches.pixel_box_upper_corner]
                    .map(|corner| corner.iter().rev().copied().collect()),
                channels: patches.channels_per_pixel,
                pixels: patches.pixels_per_column,
            },
            _ => return None,
        };
        let swizzle = match map.swizzle {
            TensorMapSwizzle::B32 => CU_TENSOR_MAP_SWIZZLE_32B,
            TensorMapSwizzle::B64 => CU_TENSOR_MAP_SWIZZLE_64B,
            TensorMapSwizzle::B128 => CU_TENSOR_MAP_SWIZZLE_128B,
            _ => return None,
        };
        let shape = map.metadata.shape().iter().rev().map(|&extent| extent as u64).collect();
        let strides =
            map.metadata.strides().iter().rev().skip(1).map(|stride| (stride * bytes) as u64).collect();
        is_usual.then(|| Self { element, shape, strides, steps: words(&map.elem_stride), boxes, swizzle })
    }

    pub fn encode(&self, address: u64) -> Result<CUtensorMap, String> {
        let (mut map, rank, address) = (MaybeUninit::zeroed(), self.shape.len() as u32, address as _);
        let (to, shape, strides, steps) =
            (map.as_mut_ptr(), self.shape.as_ptr(), self.strides.as_ptr(), self.steps.as_ptr());
        let (interleave, prefetch, fill) = (
            CU_TENSOR_MAP_INTERLEAVE_NONE,
            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
        );
        let (element, swizzle) = (self.element, self.swizzle);
        // SAFETY: each list has the length that the rank gives it, and any bits are a map.
        unsafe {
            let status = match &self.boxes {
                Boxes::Tiled(tile) => sys::cuTensorMapEncodeTiled(
                    to,
                    element,
                    rank,
                    address,
                    shape,
                    strides,
                    tile.as_ptr(),
                    steps,
                    interleave,
                    swizzle,
                    prefetch,
                    fill,
                ),
                Boxes::Im2col { corners: [lower, upper], channels, pixels } => sys::cuTensorMapEncodeIm2col(
                    to,
                    element,
                    rank,
                    address,
                    shape,
                    strides,
                    lower.as_ptr(),
                    upper.as_ptr(),
                    *channels,
                    *pixels,
                    steps,
                    interleave,
                    swizzle,
                    prefetch,
                    fill,
                ),
            };
            checked("encoding a tensor map", status).map(|()| map.assume_init())
        }
    }
}
