//! A buffer together with its layout.

use crate::{AlignedArray, Coord, Layout, LayoutExpand, PitchLinearCoord};
use cubecl::prelude::*;

/// A two-dimensional tensor in global or shared memory, stored as vectors of `S` elements.
///
/// It has no extent: keeping accesses inside the buffer is the caller's job. So is writing only to a buffer that the
/// kernel may write, since it does not keep the borrow that it was made from.
#[derive(CubeType)]
pub struct TensorRef<T: Scalar, S: Size, L: Layout> {
    data: Box<[AlignedArray<T, S>]>,
    start: usize,
    layout: L,
}

#[cube]
impl<T: Scalar, S: Size, L: Layout> TensorRef<T, S, L> {
    /// The tensor whose first element is element `start` of `data`.
    pub fn new(data: &[AlignedArray<T, S>], start: usize, layout: L) -> TensorRef<T, S, L> {
        // SAFETY: a kernel's buffers outlive every value in it.
        TensorRef::<T, S, L> { data: unsafe { data.as_boxed_unchecked() }, start, layout }
    }

    /// The index of the element at `coord` in the buffer.
    pub fn offset(&self, coord: Coord<2, L::Axes>) -> usize {
        self.start + self.layout.offset(coord)
    }

    /// The distance in the buffer that `step` covers.
    pub fn distance(&self, step: PitchLinearCoord) -> usize {
        self.layout.pitch_linear().offset(step)
    }

    /// The stored vector that starts at element `offset`.
    pub fn vector(&self, offset: usize) -> &AlignedArray<T, S> {
        &self.data[offset / S::value()]
    }

    /// `N` elements of a line from element `offset` on. Those past the first `valid` are zero and are
    /// not read.
    ///
    /// `S` is 1 or `N`. If it is `N`, this is one access, and `valid` must be zero or at least `N`.
    pub fn read<N: Size>(&self, offset: usize, valid: usize) -> AlignedArray<T, N> {
        let stored = S::value().comptime();
        let width = N::value().comptime();
        let mut values = AlignedArray::<T, N>::cast_from(0u32);
        if stored == width {
            if valid > 0 {
                values = AlignedArray::<T, N>::cast_from(self.data[offset / stored]);
            }
        } else {
            #[unroll]
            for index in 0..width {
                if index < valid {
                    let at = offset + self.distance(PitchLinearCoord::new(index, 0));
                    values.insert(index, self.data[at].extract(0usize));
                }
            }
        }
        values
    }

    /// Writes the first `valid` of `values` along a line, under the rules of `read`.
    pub fn write<N: Size>(&mut self, offset: usize, valid: usize, values: AlignedArray<T, N>) {
        let stored = S::value().comptime();
        let width = N::value().comptime();
        if stored == width {
            if valid > 0 {
                self.data[offset / stored] = AlignedArray::<T, S>::cast_from(values);
            }
        } else {
            #[unroll]
            for index in 0..width {
                if index < valid {
                    let at = offset + self.distance(PitchLinearCoord::new(index, 0));
                    self.data[at] = AlignedArray::<T, S>::new(values.extract(index));
                }
            }
        }
    }
}
