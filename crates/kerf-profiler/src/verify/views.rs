//! The ways in which a tensor can lie in its buffer.

use kerf_gemm::{DType, TensorLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Spacing {
    Dense,
    /// Lines start 16 bytes apart whatever their length, after a gap.
    Padded,
    /// Lines start only 4 bytes apart.
    Narrow,
    /// Dense, but one element into the buffer.
    Offset,
    /// No axis has a unit stride.
    Sparse,
    /// Padded, with the last batch axis inside the lines' axis, as attention's heads are.
    Heads,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct View {
    pub spacing: Spacing,
    pub transposed: bool,
}

pub const ROWS: View = View { spacing: Spacing::Dense, transposed: false };
pub const COLUMNS: View = View { spacing: Spacing::Dense, transposed: true };

impl View {
    pub fn spaced(self, spacing: Spacing) -> Self {
        Self { spacing, ..self }
    }

    pub fn layout(self, dtype: DType, shape: &[usize]) -> TensorLayout {
        let rank = shape.len();
        let mut inner_to_outer: Vec<_> = (0..rank).rev().collect();
        if self.transposed && rank >= 2 {
            inner_to_outer.swap(0, 1);
        }
        if self.spacing == Spacing::Heads && rank >= 3 {
            inner_to_outer.swap(1, 2);
        }
        let vector = 16 / dtype.size();
        let pitch = |length: usize| match self.spacing {
            Spacing::Padded | Spacing::Heads => (length + 1).next_multiple_of(vector),
            Spacing::Narrow => length.next_multiple_of(vector) + 4usize.div_ceil(dtype.size()),
            _ => length,
        };
        let mut strides = vec![0; rank];
        let mut stride = if self.spacing == Spacing::Sparse { 3 } else { 1 };
        for (depth, axis) in inner_to_outer.into_iter().enumerate() {
            strides[axis] = stride;
            stride *= if depth == 0 { pitch(shape[axis]) } else { shape[axis] };
        }
        let offset = match self.spacing {
            Spacing::Dense => 0,
            Spacing::Offset => 1,
            _ => 4 * vector,
        };
        TensorLayout::new(dtype, shape).with_strides(&strides).with_offset(offset)
    }
}
