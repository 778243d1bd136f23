//! From a coordinate to an offset.

use crate::{Axes, Coord, MatrixAxes, MatrixCoord, PitchLinearAxes, PitchLinearCoord};
use cubecl::prelude::*;

/// A way to store a two-dimensional tensor. Every layout is a view of [`PitchLinear`].
#[cube]
pub trait Layout: CubeType<ExpandType: Copy> + Copy + Send + Sync + 'static {
    /// The axes that address it.
    type Axes: Axes;

    /// The layout whose coordinates advance by `strides`, for operands with no unit stride.
    fn with_strides(strides: Coord<2, Self::Axes>) -> Self;

    /// The same position or extent, in lines.
    fn to_pitch_linear(coord: Coord<2, Self::Axes>) -> PitchLinearCoord;

    /// The lines underneath.
    fn pitch_linear(&self) -> PitchLinear;

    /// The offset of `coord`, in elements.
    fn offset(&self, coord: Coord<2, Self::Axes>) -> usize;
}

/// Lines of elements, a pitch apart.
#[derive(CubeType, Clone, Copy, Debug)]
#[expand(derive(Clone, Copy))]
pub struct PitchLinear {
    strides: PitchLinearCoord,
}

#[cube]
impl PitchLinear {
    /// Lines of adjacent elements that start `pitch` elements apart.
    pub fn new(pitch: usize) -> PitchLinear {
        PitchLinear { strides: PitchLinearCoord::new(1, pitch) }
    }
}

#[cube]
impl Layout for PitchLinear {
    type Axes = PitchLinearAxes;

    fn with_strides(strides: PitchLinearCoord) -> Self {
        PitchLinear { strides }
    }

    fn to_pitch_linear(coord: PitchLinearCoord) -> PitchLinearCoord {
        coord
    }

    fn pitch_linear(&self) -> PitchLinear {
        PitchLinear { strides: self.strides }
    }

    fn offset(&self, coord: PitchLinearCoord) -> usize {
        coord.dot(self.strides)
    }
}

macro_rules! matrix_layout {
    ($(#[$doc:meta])* $name:ident, contiguous: $contiguous:ident, strided: $strided:ident) => {
        $(#[$doc])*
        #[derive(CubeType, Clone, Copy, Debug)]
        #[expand(derive(Clone, Copy))]
        pub struct $name {
            lines: PitchLinear,
        }

        #[cube]
        impl $name {
            /// The layout whose lines start `pitch` elements apart.
            pub fn new(pitch: usize) -> $name {
                $name { lines: PitchLinear::new(pitch) }
            }
        }

        #[cube]
        impl Layout for $name {
            type Axes = MatrixAxes;

            fn with_strides(strides: MatrixCoord) -> Self {
                $name { lines: PitchLinear::with_strides($name::to_pitch_linear(strides)) }
            }

            fn to_pitch_linear(coord: MatrixCoord) -> PitchLinearCoord {
                PitchLinearCoord::new(coord.$contiguous(), coord.$strided())
            }

            fn pitch_linear(&self) -> PitchLinear {
                self.lines
            }

            fn offset(&self, coord: MatrixCoord) -> usize {
                self.lines.offset($name::to_pitch_linear(coord))
            }
        }
    };
}

matrix_layout! {
    /// A matrix whose rows are lines.
    RowMajor, contiguous: column, strided: row
}

matrix_layout! {
    /// A matrix whose columns are lines.
    ColumnMajor, contiguous: row, strided: column
}
