//! The words for a product's two operands.
//!
//! A is `[m, k]` and B is taken as `[n, k]`, so that the two are alike and one piece of code serves both.

use kerf_layout::MatrixCoord;
use std::ops::{Index, IndexMut};

/// Which operand. It indexes a pair, and picks the operand's rows out of the product's extent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    A,
    B,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::A, Self::B];

    pub fn other(self) -> Self {
        if self == Self::A { Self::B } else { Self::A }
    }

    /// The axis of the product along which this operand's rows run.
    pub fn axis(self) -> usize {
        self as usize
    }
}

impl<T> Index<Side> for [T; 2] {
    type Output = T;

    fn index(&self, side: Side) -> &T {
        &self[side.axis()]
    }
}

impl<T> IndexMut<Side> for [T; 2] {
    fn index_mut(&mut self, side: Side) -> &mut T {
        &mut self[side.axis()]
    }
}

impl Index<Side> for MatrixCoord {
    type Output = usize;

    fn index(&self, side: Side) -> &usize {
        &self[side.axis()]
    }
}

/// Whether a matrix's rows or its columns are its lines of adjacent elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Major {
    Row,
    Column,
}

impl Major {
    /// An operand whose lines run along K.
    pub const K: Self = Self::Row;
    /// An operand whose lines run along M or N.
    pub const MN: Self = Self::Column;

    /// A row and a column, as a position along a line and a line.
    pub fn along_and_across(self, coord: MatrixCoord) -> (usize, usize) {
        match self {
            Self::Row => (coord.column(), coord.row()),
            Self::Column => (coord.row(), coord.column()),
        }
    }
}
