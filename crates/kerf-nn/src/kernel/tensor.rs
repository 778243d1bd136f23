//! Reading and writing a tensor at any strides.

use super::walk::{Access, Row};
use cubecl::prelude::*;
use kerf_core::{arch::ptx, global::Buffer, thread::widen};
use kerf_layout::{AlignedArray, RowMajor};

/// An access is as many of the buffer's vectors as it takes. Those are single elements unless lines are aligned.
#[derive(CubeType, CubeLaunch)]
pub struct Strided {
    pub buffer: Buffer,
    pub offset: usize,
    /// From the innermost axis out.
    pub row_strides: Sequence<usize>,
    pub column_strides: Sequence<usize>,
    /// In a workspace, the distance between the partial results of two parts or slabs. Otherwise zero.
    pub partial_stride: usize,
    /// Whether it is the same all along a line.
    #[cube(comptime)]
    pub is_splat: bool,
}

#[cube]
impl Strided {
    pub fn row_start(&self, row: &Row) -> usize {
        self.offset + dot(&row.position, &self.row_strides)
    }

    /// Elements past the end of the line have any value.
    pub fn read<N: Size>(&self, start: usize, access: &Access) -> AlignedArray<f32, N> {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let size!(S) = comptime![self.buffer.width];
        let stored = comptime![self.buffer.width];
        let width = N::value().comptime();
        let memory = self.buffer.tensor::<T, S, RowMajor>(0usize, RowMajor::new(0usize));
        let first = start + dot(&access.position, &self.column_strides);

        let mut values = AlignedArray::<f32, N>::empty();
        if comptime![self.is_splat] {
            values = AlignedArray::<f32, N>::new(f32::cast_from(memory.vector(first).extract(0usize)));
        } else {
            #[unroll]
            for vector in 0..comptime![width / stored] {
                let ahead = self.distance(select(vector * stored < access.room, vector * stored, 0usize));
                let loaded = widen::<T, f32, S>(*memory.vector(first + ahead), comptime![self.buffer.dtype]);
                #[unroll]
                for element in 0..stored {
                    values.insert(vector * stored + element, loaded.extract(element));
                }
            }
        }
        values
    }

    pub fn write<N: Size>(&self, start: usize, access: &Access, values: AlignedArray<f32, N>) {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let size!(S) = comptime![self.buffer.width];
        let stored = comptime![self.buffer.width];
        let width = N::value().comptime();
        let mut memory = self.buffer.tensor::<T, S, RowMajor>(0usize, RowMajor::new(0usize));
        let first = start + dot(&access.position, &self.column_strides);

        #[unroll]
        for vector in 0..comptime![width / stored] {
            let mut part = AlignedArray::<f32, S>::empty();
            #[unroll]
            for element in 0..stored {
                part.insert(element, values.extract(vector * stored + element));
            }
            if vector * stored < access.room {
                let at = first + self.distance(vector * stored);
                memory.write::<S>(at, stored, AlignedArray::<T, S>::cast_from(part));
            }
        }
    }

    pub fn prefetch(&self, start: usize, access: &Access) {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let size!(S) = comptime![self.buffer.width];
        let memory = self.buffer.tensor::<T, S, RowMajor>(0usize, RowMajor::new(0usize));
        ptx::prefetch::<T, S>(memory.vector(start + dot(&access.position, &self.column_strides)));
    }

    /// The bits of one element of an f32 buffer whose vectors are single elements.
    pub fn word(&self, at: usize) -> u32 {
        let memory = self.buffer.tensor::<f32, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        u32::reinterpret(memory.vector(at).extract(0usize))
    }

    /// Writes one element of a buffer whose vectors are single elements.
    pub fn write_one(&self, at: usize, value: f32) {
        let define!(T) = comptime![self.buffer.dtype.element()];
        let mut memory = self.buffer.tensor::<T, Const<1>, RowMajor>(0usize, RowMajor::new(0usize));
        memory.write::<Const<1>>(at, 1usize, AlignedArray::<T, Const<1>>::cast_from(value));
    }

    fn distance(&self, elements: usize) -> usize {
        if comptime![self.buffer.width > 1] { elements } else { elements * self.column_strides[0usize] }
    }
}

#[cube]
pub fn dot(position: &Sequence<usize>, strides: &Sequence<usize>) -> usize {
    let mut sum = position[0usize] * strides[0usize];
    #[unroll]
    for axis in 1..position.len() {
        sum += position[axis] * strides[axis];
    }
    sum
}
