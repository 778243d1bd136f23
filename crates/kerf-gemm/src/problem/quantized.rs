//! A quantized B, as `[n, k]` like any other.

use crate::quantization::{PackedAxis, Quantization, QuantizedType};
use kerf_core::{Major, global::Matrices};
use kerf_layout::MatrixCoord;

/// What a kernel is compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    pub values: QuantizedType,
    /// The direction in which a word's values lie.
    pub major: Major,
    /// The values that share a scale.
    pub block: MatrixCoord,
}

impl Format {
    pub fn bits(&self) -> usize {
        u32::BITS as usize / self.values.per_word()
    }

    /// This many values along the packed axis.
    pub fn run(&self, values: usize) -> MatrixCoord {
        if self.major == Major::K { MatrixCoord::new(1, values) } else { MatrixCoord::new(values, 1) }
    }

    /// The largest part of a `tile` that has one scale, wherever the tile lies. Its sides are powers of two.
    pub fn scaled_part(&self, tile: MatrixCoord) -> MatrixCoord {
        let part = |axis: usize| 1 << (tile[axis] | self.block[axis]).trailing_zeros();
        MatrixCoord::new(part(0), part(1))
    }

    /// The values of one word.
    pub fn word(&self) -> MatrixCoord {
        self.run(self.values.per_word())
    }
}

#[derive(Clone, Debug)]
pub struct Quantized {
    pub format: Format,
    pub scales: Matrices,
}

impl Quantized {
    pub fn new(Quantization { values, axis, scales, block: [k, n] }: &Quantization) -> Self {
        let major = if *axis == PackedAxis::K { Major::K } else { Major::MN };
        Self {
            format: Format { values: *values, major, block: MatrixCoord::new(*n, *k) },
            scales: Matrices::new(scales, 0).transposed(),
        }
    }
}
