//! Copies a factor into a layout that tensor cores can read: aligned, transposed or split into planes.
//!
//! A tile is read along the source's lines, an element at a time, and written along the target's in
//! whole vectors.

use super::{MAX_BLOCKS, expand_with_layouts};
use crate::{
    Device,
    launch::{Bound, Global, Kernel, Queue},
    problem::{Major, Pack, Slabs},
    threadblock::planes::{PLANES, plane_of},
};
use cubecl::{prelude::*, server::Handle};
use kerf_layout::*;

/// The columns of a tile. It is the depth of a stage of planes.
pub const TILE: usize = 64;
const THREADS: usize = 256;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    from: Global,
    to: Global,
    from_extent: MatrixCoord,
    /// The target's extent, with its lines rounded up to whole vectors.
    to_extent: MatrixCoord,
    batch: Coord<3>,
    grid: MatrixCoord,
}

fn tile_extent(element_bytes: usize) -> MatrixCoord {
    MatrixCoord::new(if element_bytes > 4 { 32 } else { 64 }, TILE)
}

#[cube]
fn pack<From: Layout<Axes = MatrixAxes>, To: Layout<Axes = MatrixAxes>>(
    arguments: &Arguments,
    #[comptime] splits: bool,
) {
    let define!(T) = comptime![arguments.from.buffer.dtype.element()];
    let define!(U) = comptime![arguments.to.buffer.dtype.element()];
    let size!(N) = comptime![arguments.to.buffer.width];
    let size = comptime![arguments.from.buffer.dtype.size()];
    let tile = comptime![tile_extent(size)];
    // One bank of padding, so that a column is spread over all of them.
    let pitch = comptime![TILE + 4usize.div_ceil(size)];
    let staged = Shared::<[Vector<T, Const<1>>]>::new_slice(tile.row() * pitch);
    let strides = MatrixCoord::new(pitch, 1);
    let read_map = comptime![
        ThreadMap::stripmined(From::to_pitch_linear(tile), THREADS, 1).expect("the tile divides evenly")
    ];
    let write_map = comptime![
        ThreadMap::stripmined(To::to_pitch_linear(tile), THREADS, arguments.to.buffer.width)
            .expect("the tile divides evenly")
    ];
    let thread = UNIT_POS_X as usize;
    let grid = arguments.grid;

    for index in
        range_stepped(CUBE_POS_X as usize, grid.count() * arguments.batch.count(), CUBE_COUNT_X as usize)
    {
        let matrix = index / grid.count();
        let batch = Coord::<3>::new(
            matrix / arguments.batch[2] / arguments.batch[1],
            matrix / arguments.batch[2] % arguments.batch[1],
            matrix % arguments.batch[2],
        );
        let origin =
            MatrixCoord::new(index % grid.count() / grid.column(), index % grid.column()) * comptime![tile];

        let mut elements = Fragment::<T, Const<1>>::new(read_map.iterations());
        let source = arguments.from.matrix::<T, Const<1>, From>(batch);
        PredicatedTileIterator::<T, Const<1>, From>::new(
            source,
            arguments.from_extent,
            origin,
            thread,
            read_map,
        )
        .load::<Const<1>>(&mut elements);
        let incoming =
            TensorRef::<T, Const<1>, From>::new(staged.as_slice(), 0usize, From::with_strides(strides));
        RegularTileIterator::<T, Const<1>, From>::new(incoming, MatrixCoord::new(0, 0), thread, read_map)
            .store::<T, Const<1>>(&elements);
        sync_cube();

        let mut vectors = Fragment::<T, N>::new(write_map.iterations());
        let outgoing =
            TensorRef::<T, Const<1>, To>::new(staged.as_slice(), 0usize, To::with_strides(strides));
        RegularTileIterator::<T, Const<1>, To>::new(outgoing, MatrixCoord::new(0, 0), thread, write_map)
            .load::<N>(&mut vectors);
        sync_cube();

        let copies = comptime![if splits { PLANES } else { 1 }];
        let target = arguments.to.matrix::<U, N, To>(batch);
        let mut target = PredicatedTileIterator::<U, N, To>::new(
            target,
            arguments.to_extent,
            origin * MatrixCoord::new(1, copies),
            thread,
            write_map,
        );
        #[unroll]
        for plane in 0..copies {
            target.store::<N>(&convert::<T, U, N>(&vectors, write_map, splits, plane));
            target.add_tile_offset(MatrixCoord::new(0, 1));
        }
    }
}

#[cube]
fn convert<T: Numeric, U: Numeric, N: Size>(
    from: &Fragment<T, N>,
    #[comptime] map: ThreadMap,
    #[comptime] splits: bool,
    #[comptime] plane: usize,
) -> Fragment<U, N> {
    let mut converted = Fragment::<U, N>::new(map.iterations());
    let mut registers = converted.writer();
    #[unroll]
    for access in 0..map.accesses() {
        let values = from.reader().get(access);
        let mut vector = Vector::<U, N>::cast_from(values);
        if splits {
            #[unroll]
            for element in 0..map.elements_per_access() {
                vector
                    .insert(element, U::cast_from(plane_of(f32::cast_from(values.extract(element)), plane)));
            }
        }
        registers.set(access, vector);
    }
    converted
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Packer {
    majors: [Major; 2],
    splits: bool,
}

impl Kernel for Packer {
    const NAME: &'static str = "kerf_pack";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        THREADS
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        expand_with_layouts!(self.majors, pack(scope, arguments, self.splits))
    }
}

pub fn launch(queue: &mut Queue, pack: &Pack, from: &Handle, to: &Handle, device: &Device) {
    if pack.major == Major::Column && !pack.splits {
        // The same copy, seen transposed, takes the kernel that writes rows.
        return launch(queue, &pack.clone().transposed(), from, to, device);
    }
    let widest = if device.sm.is_some() { 16 } else { 4 };
    let width = (16 / pack.to.dtype.size()).min(widest);
    let packed = Pack::target_extent(pack.extent, pack.splits);
    let to_extent = match pack.major {
        Major::Row => MatrixCoord::new(packed.row(), packed.column().next_multiple_of(width)),
        Major::Column => MatrixCoord::new(packed.row().next_multiple_of(width), packed.column()),
    };
    let tile = tile_extent(pack.from.dtype.size());
    let grid = MatrixCoord::new(
        pack.extent.row().div_ceil(tile.row()),
        pack.extent.column().div_ceil(tile.column()),
    );
    let slabs = Slabs(&pack.batch);
    for slab in 0..slabs.count() {
        let from = Bound { handle: from, matrices: &pack.from, extent: pack.extent, slabs, slab };
        let to = Bound { handle: to, matrices: &pack.to, ..from };
        let arguments = ArgumentsLaunch {
            from: from.readable(1),
            to: to.writable(width),
            from_extent: pack.extent,
            to_extent,
            batch: slabs.extent(),
            grid,
        };
        let kernel = Packer { majors: [pack.from.major(pack.extent), pack.major], splits: pack.splits };
        queue.launch(
            kernel,
            (grid.count() * slabs.extent().count()).min(MAX_BLOCKS),
            from.is_huge() || to.is_huge(),
            arguments,
        );
    }
}
