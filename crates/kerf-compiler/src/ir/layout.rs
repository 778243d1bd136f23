//! A tensor in memory, as a kernel or the caller gets it.

use super::strides::{Map, Shape};
use kerf_core::{DType, Dims, TensorLayout};
use kerf_size::{Size, Sizes};

/// A [`TensorLayout`] for each call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub dtype: DType,
    pub shape: Shape,
    pub map: Map,
}

impl Map {
    pub fn layout(&self, dtype: DType, shape: &[Size]) -> Layout {
        Layout { dtype, shape: shape.into(), map: self.clone() }
    }
}

impl Layout {
    pub fn dense(dtype: DType, shape: &[Size]) -> Self {
        Map::dense(shape).layout(dtype, shape)
    }

    /// An axis of length 1 gets the stride that it would have in rows, since a caller may look at that too.
    pub fn at(&self, sizes: &Sizes) -> TensorLayout {
        let (shape, mut strides, mut span): (Dims, Dims, usize) =
            (sizes.all(&self.shape), sizes.all(&self.map.strides), 1);
        for axis in (0..shape.len()).rev() {
            if shape[axis] == 1 {
                let outer = (0..axis).rfind(|&outer| shape[outer] != 1).map_or(0, |outer| strides[outer]);
                strides[axis] = if span > 1 { span.max(outer) } else { 1 };
            }
            span = span.max(strides[axis].saturating_mul(shape[axis]));
        }
        TensorLayout::new(self.dtype, &shape).with_strides(&strides).with_offset(sizes.of(self.map.offset))
    }

    /// In the recorded call.
    pub fn hint(&self) -> TensorLayout {
        self.at(Sizes::HINTS)
    }

    /// The bytes up to the end of its last element.
    pub fn bytes(&self) -> Size {
        if self.shape.contains(&Size::ZERO) {
            return Size::ZERO;
        }
        let steps = self.shape.iter().zip(&self.map.strides).map(|(&extent, &stride)| (extent - 1) * stride);
        (self.map.offset + steps.sum::<Size>() + 1) * self.dtype.size()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ir::strides::constant;

    #[test]
    fn padded_rows_keep_their_pitch_across_an_axis_of_length_one() {
        let shape = constant(&[2, 1, 197]);
        let padded = Map::padded(&shape, DType::BF16);
        assert_eq!(padded.layout(DType::BF16, &shape).hint().strides(), [200, 200, 1]);
        assert_eq!(padded.span(&shape), 400);
        assert_eq!(Layout::dense(DType::F32, &constant(&[1, 4, 1])).hint().strides(), [4, 1, 1]);
    }
}
