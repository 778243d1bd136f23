//! Coordinates and extents.

mod in_kernel;

pub use in_kernel::CoordExpand;

use std::{array, fmt::Debug, hash::Hash, marker::PhantomData, ops};

/// What the axes of a [`Coord`] mean, so that a row is never added to a line.
pub trait Axes: Copy + Debug + Eq + Hash + Send + Sync + 'static {}

/// The axes of a [`MatrixCoord`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MatrixAxes {}

/// The axes of a [`PitchLinearCoord`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PitchLinearAxes {}

impl Axes for () {}
impl Axes for MatrixAxes {}
impl Axes for PitchLinearAxes {}

/// A position or an extent along `N` axes. Arithmetic is element-wise.
///
/// In a kernel each component is as wide as the kernel's address type: 32 or 64 bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Coord<const N: usize, A: Axes = ()>([usize; N], PhantomData<A>);

/// The origin.
impl<const N: usize, A: Axes> Default for Coord<N, A> {
    fn default() -> Self {
        [0; N].into()
    }
}

/// A row and a column.
pub type MatrixCoord = Coord<2, MatrixAxes>;

/// A position along a line of adjacent elements (`contiguous`), and which line (`strided`).
pub type PitchLinearCoord = Coord<2, PitchLinearAxes>;

impl<const N: usize, A: Axes> Coord<N, A> {
    /// The sum of the products of the components.
    pub fn dot(self, other: Self) -> usize {
        (self * other).0.iter().sum()
    }

    /// Each component brought into `low..=high`.
    pub fn clamp(self, low: Self, high: Self) -> Self {
        array::from_fn(|axis| self[axis].clamp(low[axis], high[axis])).into()
    }

    /// How many of `tile` cover this extent, along each axis. This is for the host only.
    pub fn div_ceil(self, tile: Self) -> Self {
        array::from_fn(|axis| self[axis].div_ceil(tile[axis])).into()
    }

    /// The number of elements in this extent.
    pub fn count(self) -> usize {
        self.0.iter().product()
    }

    /// Whether this position lies inside `extent` along every axis.
    pub fn within(self, extent: Self) -> bool {
        (0..N).all(|axis| self[axis] < extent[axis])
    }
}

impl Coord<3> {
    /// A coordinate from its three components.
    pub fn new(first: usize, second: usize, third: usize) -> Self {
        [first, second, third].into()
    }
}

impl MatrixCoord {
    /// The coordinate of `row` and `column`.
    pub const fn new(row: usize, column: usize) -> Self {
        Self([row, column], PhantomData)
    }

    /// The row, or the number of rows.
    pub const fn row(self) -> usize {
        self.0[0]
    }

    /// The column, or the number of columns.
    pub const fn column(self) -> usize {
        self.0[1]
    }
}

impl PitchLinearCoord {
    /// The coordinate of element `contiguous` of line `strided`.
    pub const fn new(contiguous: usize, strided: usize) -> Self {
        Self([contiguous, strided], PhantomData)
    }

    /// The position along the line, or the line's length.
    pub const fn contiguous(self) -> usize {
        self.0[0]
    }

    /// The line, or the number of lines.
    pub const fn strided(self) -> usize {
        self.0[1]
    }
}

impl<const N: usize, A: Axes> From<[usize; N]> for Coord<N, A> {
    fn from(components: [usize; N]) -> Self {
        Self(components, PhantomData)
    }
}

impl<const N: usize, A: Axes> ops::Index<usize> for Coord<N, A> {
    type Output = usize;

    fn index(&self, axis: usize) -> &usize {
        &self.0[axis]
    }
}

impl<const N: usize, A: Axes> Debug for Coord<N, A> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

macro_rules! element_wise {
    ($($operator:ident $method:ident),*) => {$(
        impl<const N: usize, A: Axes> ops::$operator for Coord<N, A> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                array::from_fn(|axis| self[axis].$method(other[axis])).into()
            }
        }
    )*};
}

element_wise!(Add add, Sub sub, Mul mul, Div div);
