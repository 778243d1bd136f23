//! A batch of matrices in a buffer, how well it is aligned, and how to copy it into a better layout.

use crate::{DType, TensorLayout, kernel::pack, tensor::Dims, threadblock::planes};
use kerf_layout::{Coord, MatrixCoord};

/// Which axis of a matrix is contiguous. For a factor, `Row` means that K is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Major {
    Row,
    Column,
}

impl Major {
    /// A row and a column, as a position along a line and a line.
    pub fn along_and_across(self, coord: MatrixCoord) -> (usize, usize) {
        match self {
            Self::Row => (coord.column(), coord.row()),
            Self::Column => (coord.row(), coord.column()),
        }
    }
}

/// Strides count elements, and are zero along an axis that is broadcast or has length 1.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Matrices {
    pub dtype: DType,
    pub offset: usize,
    pub batch: Dims,
    pub strides: MatrixCoord,
}

/// The widest access that any kernel makes, in bytes. It is also what TMA requires.
const WIDEST: usize = 16;

impl Matrices {
    /// `layout`, broadcast to `batch_rank` batch axes.
    pub fn new(layout: &TensorLayout, batch_rank: usize) -> Self {
        let empty = layout.shape.contains(&0);
        let mut batch = Dims::from_elem(0, batch_rank + 2 - layout.shape.len());
        batch.extend(layout.axes().map(|(extent, stride)| if extent == 1 || empty { 0 } else { stride }));
        let strides = MatrixCoord::new(batch[batch_rank], batch[batch_rank + 1]);
        batch.truncate(batch_rank);
        Self { dtype: layout.dtype, offset: if empty { 0 } else { layout.offset }, batch, strides }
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
        let alignment = 1 << ((starts * self.dtype.size()) | WIDEST).trailing_zeros();
        ((step == 1 || length == 1) && (pitch >= length || lines == 1)).then_some(alignment)
    }

    /// Whether 16-byte accesses, and so TMA, can walk the lines of `major`.
    pub fn is_wide(&self, major: Major, extent: MatrixCoord) -> bool {
        self.alignment(major, extent) == Some(WIDEST)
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

/// The stride of one axis that would replace `axes`, which are extents and strides from the outermost in.
pub(super) fn single_stride(axes: &[(usize, usize)]) -> Option<usize> {
    let mut moving = axes.iter().rev().filter(|(extent, _)| *extent > 1);
    let Some(&(extent, stride)) = moving.next() else { return Some(0) };
    moving
        .try_fold(extent * stride, |expected, &(extent, own)| (own == expected).then(|| own * extent))
        .map(|_| stride)
}

/// Kernels index three batch axes. This cuts a batch with more into slabs, one for each launch.
#[derive(Clone, Copy)]
pub(crate) struct Slabs<'a>(pub &'a [usize]);

impl Slabs<'_> {
    fn outer_axes(self) -> usize {
        self.0.len().saturating_sub(3)
    }

    pub fn count(self) -> usize {
        self.0[..self.outer_axes()].iter().product()
    }

    /// The batch within one slab.
    pub fn extent(self) -> Coord<3> {
        self.inner(self.0, 1)
    }

    /// The batch strides of `matrices` within one slab.
    pub fn strides(self, matrices: &Matrices) -> Coord<3> {
        self.inner(&matrices.batch, 0)
    }

    /// Where slab number `slab` of `matrices` starts.
    pub fn offset(self, matrices: &Matrices, mut slab: usize) -> usize {
        (0..self.outer_axes()).fold(matrices.offset, |offset, axis| {
            let index = slab % self.0[axis];
            slab /= self.0[axis];
            offset + index * matrices.batch[axis]
        })
    }

    fn inner(self, values: &[usize], missing: usize) -> Coord<3> {
        let inner = &values[self.outer_axes()..];
        std::array::from_fn(|axis| (axis + inner.len()).checked_sub(3).map_or(missing, |own| inner[own]))
            .into()
    }
}

/// A copy of a factor into a workspace, where its lines are aligned to 16 bytes.
#[derive(Clone, Debug)]
pub(crate) struct Pack {
    pub from: Matrices,
    pub to: Matrices,
    pub extent: MatrixCoord,
    pub batch: Dims,
    /// The direction of the lines of `to`.
    pub major: Major,
    /// Whether each f32 becomes three planes of bf16.
    pub splits: bool,
    pub bytes: usize,
}

impl Pack {
    /// A copy with lines of `major`. A matrix that the batch shares is copied once.
    pub fn new(from: &Matrices, extent: MatrixCoord, batch: &[usize], major: Major, splits: bool) -> Self {
        Self::ordered(from, extent, batch, major, splits, &[])
    }

    /// A copy in which K runs on evenly through the batch axes `summed`.
    pub(super) fn joining(from: &Matrices, extent: MatrixCoord, batch: &[usize], summed: &[usize]) -> Self {
        Self::ordered(from, extent, batch, Major::Column, false, summed)
    }

    /// The same copy of the same memory, with rows and columns swapped. Planes cannot be.
    pub fn transposed(self) -> Self {
        Self {
            from: self.from.transposed(),
            to: self.to.transposed(),
            extent: MatrixCoord::new(self.extent.column(), self.extent.row()),
            major: if self.major == Major::Row { Major::Column } else { Major::Row },
            ..self
        }
    }

    /// The extent of the copy.
    pub fn target_extent(extent: MatrixCoord, splits: bool) -> MatrixCoord {
        let k = if splits {
            extent.column().next_multiple_of(pack::TILE) * planes::PLANES
        } else {
            extent.column()
        };
        MatrixCoord::new(extent.row(), k)
    }

    fn ordered(
        from: &Matrices,
        extent: MatrixCoord,
        batch: &[usize],
        major: Major,
        splits: bool,
        innermost: &[usize],
    ) -> Self {
        let dtype = if splits { DType::BF16 } else { from.dtype };
        let (length, lines) = major.along_and_across(Self::target_extent(extent, splits));
        let pitch = length.next_multiple_of(WIDEST / dtype.size());
        let strides =
            if major == Major::Row { MatrixCoord::new(pitch, 1) } else { MatrixCoord::new(1, pitch) };
        let mut to = Matrices { dtype, offset: 0, batch: Dims::from_elem(0, batch.len()), strides };
        let mut copied = Dims::from_elem(1, batch.len());
        let mut elements = pitch.saturating_mul(lines);
        let outer = (0..batch.len()).filter(|axis| !innermost.contains(axis) && from.batch[*axis] != 0);
        for axis in outer.chain(innermost.iter().copied()).rev() {
            (to.batch[axis], copied[axis]) = (elements, batch[axis]);
            elements = elements.saturating_mul(batch[axis]);
        }
        Self {
            from: from.clone(),
            to,
            extent,
            batch: copied,
            major,
            splits,
            bytes: elements.saturating_mul(dtype.size()),
        }
    }
}
