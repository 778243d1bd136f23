//! Moving tiles between memory and fragments, with every thread of a [`ThreadMap`] doing its share.

use crate::{AlignedArray, Coord, Fragment, Layout, PitchLinearCoord, TensorRef, ThreadMap};
use cubecl::prelude::*;

/// Visits whole tiles of a tensor. Nothing is checked against an edge.
#[derive(CubeType)]
pub struct RegularTileIterator<T: Scalar, S: Size, L: Layout> {
    tensor: TensorRef<T, S, L>,
    /// Where this thread's first access is in the buffer.
    offset: usize,
    #[cube(comptime)]
    map: ThreadMap,
}

#[cube]
impl<T: Scalar, S: Size, L: Layout> RegularTileIterator<T, S, L> {
    /// The iterator of `thread`, at the tile that starts at `origin`.
    pub fn new(
        tensor: TensorRef<T, S, L>,
        origin: Coord<2, L::Axes>,
        thread: usize,
        #[comptime] map: ThreadMap,
    ) -> RegularTileIterator<T, S, L> {
        let offset = tensor.offset(origin) + tensor.distance(map.origin(thread));
        RegularTileIterator::<T, S, L> { tensor, offset, map }
    }

    /// Moves by `elements` in the buffer.
    pub fn add_element_offset(&mut self, elements: usize) {
        self.offset += elements;
    }

    /// Moves by whole tiles. `(0, 1)` and `(1, 0)` step along either rank.
    pub fn add_tile_offset(&mut self, tiles: Coord<2, L::Axes>) {
        let elements = self.tensor.distance(L::to_pitch_linear(tiles) * comptime![self.map.tile()]);
        self.add_element_offset(elements);
    }

    /// Where this thread's access number `index` is in the buffer.
    pub fn access(&self, #[comptime] index: usize) -> usize {
        self.offset + self.tensor.distance(comptime![self.map.displacement(index)])
    }

    /// Reads this thread's share of the tile.
    pub fn load<N: Size>(&self, fragment: &mut Fragment<T, N>) {
        let mut registers = fragment.writer();
        #[unroll]
        for index in 0..comptime![self.map.accesses()] {
            registers.push(self.tensor.read::<N>(self.access(index), N::value()));
        }
    }

    /// Writes this thread's share of the tile, converting each element to `T`.
    pub fn store<U: Scalar, N: Size>(&mut self, fragment: &Fragment<U, N>) {
        let mut registers = fragment.reader();
        #[unroll]
        for index in 0..comptime![self.map.accesses()] {
            let offset = self.access(index);
            self.tensor.write::<N>(offset, N::value(), AlignedArray::<T, N>::cast_from(registers.next()));
        }
    }
}

/// Visits tiles that may hang over a tensor's edge. What lies outside reads as zero and is not written.
#[derive(CubeType)]
pub struct PredicatedTileIterator<T: Scalar, S: Size, L: Layout> {
    tiles: RegularTileIterator<T, S, L>,
    /// Where this thread's first access is in the tensor.
    position: PitchLinearCoord,
    extent: PitchLinearCoord,
}

#[cube]
impl<T: Scalar, S: Size, L: Layout> PredicatedTileIterator<T, S, L> {
    /// The iterator of `thread`, at the tile that starts at `origin` in a tensor of `extent`.
    pub fn new(
        tensor: TensorRef<T, S, L>,
        extent: Coord<2, L::Axes>,
        origin: Coord<2, L::Axes>,
        thread: usize,
        #[comptime] map: ThreadMap,
    ) -> PredicatedTileIterator<T, S, L> {
        PredicatedTileIterator::<T, S, L> {
            tiles: RegularTileIterator::<T, S, L>::new(tensor, origin, thread, map),
            position: L::to_pitch_linear(origin) + map.origin(thread),
            extent: L::to_pitch_linear(extent),
        }
    }

    /// Moves by whole tiles. `(0, 1)` and `(1, 0)` step along either rank.
    pub fn add_tile_offset(&mut self, tiles: Coord<2, L::Axes>) {
        self.tiles.add_tile_offset(tiles);
        self.position = self.position + L::to_pitch_linear(tiles) * comptime![self.tiles.map.tile()];
    }

    /// How many elements of this thread's access number `index` lie inside the tensor.
    pub fn valid(&self, #[comptime] index: usize) -> usize {
        let at = self.position + comptime![self.tiles.map.displacement(index)];
        let width = comptime![self.tiles.map.elements_per_access()];
        select(at.within(self.extent), min(self.extent.contiguous() - at.contiguous(), width), 0usize)
    }

    /// The source of access number `index`, for an asynchronous copy of its valid elements.
    pub fn source(&self, #[comptime] index: usize) -> &AlignedArray<T, S> {
        self.tiles.tensor.vector(self.tiles.access(index))
    }

    /// Reads this thread's share of the tile.
    pub fn load<N: Size>(&self, fragment: &mut Fragment<T, N>) {
        let mut registers = fragment.writer();
        #[unroll]
        for index in 0..comptime![self.tiles.map.accesses()] {
            registers.push(self.tiles.tensor.read::<N>(self.tiles.access(index), self.valid(index)));
        }
    }

    /// Writes this thread's share of the tile.
    pub fn store<N: Size>(&mut self, fragment: &Fragment<T, N>) {
        let mut registers = fragment.reader();
        #[unroll]
        for index in 0..comptime![self.tiles.map.accesses()] {
            let offset = self.tiles.access(index);
            let valid = self.valid(index);
            self.tiles.tensor.write::<N>(offset, valid, registers.next());
        }
    }
}
