//! A batch of matrices in a buffer, and how well it is aligned.

use crate::{DType, Dims, Major, TensorLayout};
use kerf_layout::MatrixCoord;

/// Strides count elements, and are zero along an axis that is broadcast or has length 1.
#[derive(Clone, Debug, PartialEq)]
pub struct Matrices {
    pub dtype: DType,
    pub offset: usize,
    pub batch: Dims,
    pub strides: MatrixCoord,
}

/// The widest access that any kernel makes, in bytes. It is also what TMA requires.
pub const WIDEST_ACCESS: usize = 16;

impl Matrices {
    /// `layout`, broadcast to `batch_rank` batch axes.
    pub fn new(layout: &TensorLayout, batch_rank: usize) -> Self {
        let empty = layout.shape().contains(&0);
        let mut batch = Dims::from_elem(0, batch_rank + 2 - layout.shape().len());
        batch.extend(layout.axes().map(|(extent, stride)| if extent == 1 || empty { 0 } else { stride }));
        let strides = MatrixCoord::new(batch[batch_rank], batch[batch_rank + 1]);
        batch.truncate(batch_rank);
        Self { dtype: layout.dtype(), offset: if empty { 0 } else { layout.offset() }, batch, strides }
    }

    pub fn transposed(self) -> Self {
        Self { strides: MatrixCoord::new(self.strides.column(), self.strides.row()), ..self }
    }

    pub fn is_column_major(&self, extent: MatrixCoord) -> bool {
        self.strides.row() == 1 && (self.strides.column() > 1 || extent.column() == 1)
    }

    /// The bytes to which every line of `major` is aligned, up to 16, or `None` if such lines are
    /// not runs of adjacent elements that lie apart.
    pub fn alignment(&self, major: Major, extent: MatrixCoord) -> Option<usize> {
        let ((length, lines), (step, pitch)) =
            (major.along_and_across(extent), major.along_and_across(self.strides));
        let starts = self.batch.iter().fold(self.offset | pitch, |bits, stride| bits | stride);
        let alignment = 1 << ((starts * self.dtype.size()) | WIDEST_ACCESS).trailing_zeros();
        ((step == 1 || length == 1) && (pitch >= length || lines == 1)).then_some(alignment)
    }

    /// Whether 16-byte accesses, and so TMA, can walk the lines of `major`.
    pub fn is_wide(&self, major: Major, extent: MatrixCoord) -> bool {
        self.alignment(major, extent) == Some(WIDEST_ACCESS)
    }

    /// Whether the lines of `major` consist of whole aligned vectors of `width` elements.
    pub fn has_vectors(&self, major: Major, extent: MatrixCoord, width: usize) -> bool {
        let aligned = self.alignment(major, extent).is_some_and(|bytes| bytes >= width * self.dtype.size());
        aligned && major.along_and_across(extent).0.is_multiple_of(width)
    }

    /// The direction in which it is best read.
    pub fn major(&self, extent: MatrixCoord) -> Major {
        let merit = |major: Major| {
            let (step, length) = (major.along_and_across(self.strides).0, major.along_and_across(extent).0);
            (length > 1 && step > 0, self.alignment(major, extent), std::cmp::Reverse(step))
        };
        if merit(Major::Column) > merit(Major::Row) { Major::Column } else { Major::Row }
    }

    /// The number of distinct matrices in `batch`.
    pub fn count(&self, batch: &[usize]) -> usize {
        batch.iter().zip(&self.batch).filter(|(_, stride)| **stride != 0).map(|(extent, _)| extent).product()
    }
}
