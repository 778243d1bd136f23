//! A batch, as kernels index it.

use super::matrices::Matrices;
use crate::Major;
use kerf_layout::{Coord, MatrixCoord};

/// The batch axes that a kernel indexes.
const KERNEL_AXES: usize = 3;

/// The extents of a batch. One with more axes than a kernel indexes is cut into *slabs*, one for each launch.
#[derive(Clone, Copy)]
pub struct Slabs<'a>(pub &'a [usize]);

impl Slabs<'_> {
    fn outer_axes(self) -> usize {
        self.0.len().saturating_sub(KERNEL_AXES)
    }

    pub fn count(self) -> usize {
        self.0[..self.outer_axes()].iter().product()
    }

    /// The batch within one slab.
    pub fn extent(self) -> Coord<KERNEL_AXES> {
        self.inner(self.0, 1)
    }

    fn inner(self, values: &[usize], missing: usize) -> Coord<KERNEL_AXES> {
        let inner = &values[self.outer_axes()..];
        let own_axis = |axis: usize| (axis + inner.len()).checked_sub(KERNEL_AXES);
        std::array::from_fn(|axis| own_axis(axis).map_or(missing, |axis_of_batch| inner[axis_of_batch]))
            .into()
    }
}

/// Matrices, with their extent and their batch.
#[derive(Clone, Copy)]
pub struct MatrixBatch<'a> {
    pub matrices: &'a Matrices,
    pub extent: MatrixCoord,
    pub slabs: Slabs<'a>,
}

impl MatrixBatch<'_> {
    /// `width`, if the lines of `major` consist of whole aligned vectors of that many elements, and otherwise 1.
    pub fn vector_width(&self, major: Major, width: usize) -> usize {
        if self.matrices.has_vectors(major, self.extent, width) { width } else { 1 }
    }

    /// The batch strides within one slab.
    pub fn batch_strides(&self) -> Coord<KERNEL_AXES> {
        self.slabs.inner(&self.matrices.batch, 0)
    }

    /// Where a slab starts in the buffer.
    pub(super) fn start(&self, mut slab: usize) -> usize {
        let axes = self.slabs.0.iter().zip(&self.matrices.batch).take(self.slabs.outer_axes());
        axes.fold(self.matrices.offset, |offset, (extent, stride)| {
            let index = slab % extent;
            slab /= extent;
            offset + index * stride
        })
    }
}
