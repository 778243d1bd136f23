//! A thread's share of a tile, in registers.

use crate::PitchLinearCoord;
use cubecl::prelude::*;

/// `N` elements moved by one aligned access.
pub type AlignedArray<T, N> = Vector<T, N>;

/// A grid of accesses in one thread's registers. It starts as zeros.
///
/// Indices are compile-time values: a run-time index would move the registers to memory.
#[derive(CubeType)]
pub struct Fragment<T: Scalar, N: Size> {
    registers: Array<AlignedArray<T, N>>,
    #[cube(comptime)]
    shape: PitchLinearCoord,
}

#[cube]
impl<T: Scalar, N: Size> Fragment<T, N> {
    /// A fragment of `shape` accesses, such as a [`ThreadMap`](crate::ThreadMap)'s iterations.
    pub fn new(#[comptime] shape: PitchLinearCoord) -> Fragment<T, N> {
        Fragment::<T, N> { registers: Array::new(shape.count()), shape }
    }

    /// Sets every element to zero.
    pub fn clear(&mut self) {
        #[unroll]
        for index in 0..comptime![self.shape.count()] {
            self.registers[index] = AlignedArray::<T, N>::cast_from(0u32);
        }
    }

    /// Reads the accesses, from the first on.
    pub fn reader(&self) -> FragmentConstIterator<T, N> {
        // SAFETY: a kernel's registers outlive every value in it.
        let registers = unsafe { self.registers.as_slice().as_boxed_unchecked() };
        FragmentConstIterator::<T, N> {
            registers,
            across: comptime![self.shape.contiguous()],
            position: 0usize,
        }
    }

    /// Reads and writes the accesses, from the first on.
    pub fn writer(&mut self) -> FragmentIterator<T, N> {
        FragmentIterator::<T, N> { reader: self.reader() }
    }
}

/// Reads a [`Fragment`] an access at a time: in turn, or by index.
///
/// Its position is a compile-time value, so it can advance only in loops that are unrolled.
#[derive(CubeType)]
pub struct FragmentConstIterator<T: Scalar, N: Size> {
    registers: Box<[AlignedArray<T, N>]>,
    #[cube(comptime)]
    across: usize,
    #[cube(comptime)]
    position: usize,
}

#[cube]
impl<T: Scalar, N: Size> FragmentConstIterator<T, N> {
    /// The access at the iterator's position, which then moves on, along lines first.
    #[allow(clippy::should_implement_trait)]
    pub fn next(&mut self) -> AlignedArray<T, N> {
        comptime![self.position += 1];
        self.get(comptime![self.position - 1])
    }

    /// The access at a flat index, counting along lines first.
    pub fn get(&self, #[comptime] index: usize) -> AlignedArray<T, N> {
        self.registers[index]
    }

    /// The access at a coordinate of the fragment's grid.
    pub fn at(&self, #[comptime] contiguous: usize, #[comptime] strided: usize) -> AlignedArray<T, N> {
        self.get(comptime![strided * self.across + contiguous])
    }
}

/// Reads and writes a [`Fragment`] an access at a time, under the rule of [`FragmentConstIterator`].
#[derive(CubeType)]
pub struct FragmentIterator<T: Scalar, N: Size> {
    reader: FragmentConstIterator<T, N>,
}

#[cube]
impl<T: Scalar, N: Size> FragmentIterator<T, N> {
    /// The access at the iterator's position.
    pub fn current(&self) -> AlignedArray<T, N> {
        self.reader.get(comptime![self.reader.position])
    }

    /// Replaces the access at the iterator's position, which then moves on, along lines first.
    pub fn push(&mut self, value: AlignedArray<T, N>) {
        self.set(comptime![self.reader.position], value);
        comptime![self.reader.position += 1];
    }

    /// The access at a coordinate of the fragment's grid.
    pub fn at(&self, #[comptime] contiguous: usize, #[comptime] strided: usize) -> AlignedArray<T, N> {
        self.reader.at(contiguous, strided)
    }

    /// Replaces the access at a flat index, counting along lines first.
    pub fn set(&mut self, #[comptime] index: usize, value: AlignedArray<T, N>) {
        self.reader.registers[index] = value;
    }

    /// Replaces the access at a coordinate of the fragment's grid.
    pub fn set_at(
        &mut self,
        #[comptime] contiguous: usize,
        #[comptime] strided: usize,
        value: AlignedArray<T, N>,
    ) {
        self.set(comptime![strided * self.reader.across + contiguous], value);
    }
}
