//! Describing a tensor without holding it.

use crate::DType;
use smallvec::SmallVec;

/// One number for each axis.
pub type Dims = SmallVec<[usize; 5]>;

/// Where a tensor's elements lie in a buffer. Strides and the offset count elements.
///
/// The last two axes are a matrix's rows and columns, and any before them are its batch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorLayout {
    dtype: DType,
    shape: Dims,
    strides: Dims,
    offset: usize,
}

impl TensorLayout {
    /// A dense row-major tensor at the start of its buffer.
    pub fn new(dtype: DType, shape: &[usize]) -> Self {
        let mut strides: Dims = SmallVec::from_elem(1usize, shape.len());
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis].saturating_mul(shape[axis]);
        }
        Self { dtype, shape: shape.into(), strides, offset: 0 }
    }

    /// The same shape under other strides, one for each axis.
    pub fn with_strides(self, strides: &[usize]) -> Self {
        Self { strides: strides.into(), ..self }
    }

    /// The same tensor, starting `offset` elements into its buffer.
    pub fn with_offset(self, offset: usize) -> Self {
        Self { offset, ..self }
    }

    /// The view with the last two axes swapped. A tensor of fewer axes stays as it is.
    pub fn transposed(mut self) -> Self {
        for dims in [&mut self.shape, &mut self.strides] {
            if let [.., rows, columns] = &mut dims[..] {
                std::mem::swap(rows, columns);
            }
        }
        self
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The distance between neighbours along each axis.
    pub fn strides(&self) -> &[usize] {
        &self.strides
    }

    /// Where the first element lies.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The size of the smallest buffer that holds the tensor, saturating at `usize::MAX`.
    pub fn buffer_bytes(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach = self.axes().map(|(extent, stride)| (extent - 1).saturating_mul(stride));
        reach.fold(self.offset.saturating_add(1), usize::saturating_add).saturating_mul(self.dtype.size())
    }

    /// True unless each axis steps over everything that the axes with smaller strides reach.
    pub fn overlaps_itself(&self) -> bool {
        let mut axes: Vec<_> = self.axes().filter(|&(extent, _)| extent > 1).collect();
        axes.sort_by_key(|&(_, stride)| stride);
        let reach = |reach: usize, (extent, stride): (usize, usize)| {
            (stride > reach).then(|| reach.saturating_add((extent - 1).saturating_mul(stride)))
        };
        !self.shape.contains(&0) && axes.into_iter().try_fold(0, reach).is_none()
    }

    /// The extent and stride of each axis.
    pub fn axes(&self) -> impl Iterator<Item = (usize, usize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }
}
