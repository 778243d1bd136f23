//! A copy by tiles. Each is read along the source's lines, an element at a time, and written along the target's in
//! whole vectors.

use crate::{kernel::layouts::expand_with_layouts, problem::Pack};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    Device, Major,
    arch::{
        Math,
        limbs::{LIMBS, split},
    },
    global::{Global, MatrixBatch, Slabs},
    launch::{Kernel, MAX_BLOCKS, Queue},
};
use kerf_layout::*;

const MAX_ROWS: usize = 64;
const BANK_BYTES: usize = 4;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    from: Global,
    to: Global,
    from_extent: MatrixCoord,
    /// The target's extent, with its padding.
    to_extent: MatrixCoord,
    batch: Coord<3>,
    grid: MatrixCoord,
}

/// A tile of elements of `size` bytes. It is as deep as a stage of limbs, and has as many rows as `shared_bytes` hold.
fn tile_extent(size: usize, shared_bytes: usize) -> MatrixCoord {
    let columns = Math::Bf16x3.stage_depth();
    // Elements of eight bytes get half the rows, to keep a thread's share in registers.
    let most = if size > BANK_BYTES { MAX_ROWS / 2 } else { MAX_ROWS };
    let fitting = shared_bytes / (pitch(columns, size) * size);
    MatrixCoord::new(most.min(1 << fitting.max(1).ilog2()), columns)
}

/// One bank of padding spreads a column over all of them.
fn pitch(columns: usize, size: usize) -> usize {
    columns + BANK_BYTES.div_ceil(size)
}

#[cube]
fn pack<From: Layout<Axes = MatrixAxes>, To: Layout<Axes = MatrixAxes>>(
    arguments: &Arguments,
    #[comptime] kernel: Packer,
) {
    let define!(T) = comptime![arguments.from.buffer.dtype.element()];
    let define!(U) = comptime![arguments.to.buffer.dtype.element()];
    let size!(N) = comptime![arguments.to.buffer.width];
    let size = comptime![arguments.from.buffer.dtype.size()];
    let tile = comptime![kernel.tile];
    let pitch = comptime![pitch(tile.column(), size)];
    let staged = Shared::<[AlignedArray<T, Const<1>>]>::new_slice(tile.row() * pitch);
    let strides = MatrixCoord::new(pitch, 1);
    let read_map = comptime![
        ThreadMap::stripmined(From::to_pitch_linear(tile), kernel.threads, 1)
            .expect("the tile divides evenly")
    ];
    let write_map = comptime![
        ThreadMap::stripmined(To::to_pitch_linear(tile), kernel.threads, arguments.to.buffer.width)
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

        let copies = comptime![if kernel.in_limbs { LIMBS } else { 1 }];
        let target = arguments.to.matrix::<U, N, To>(batch);
        let mut target = PredicatedTileIterator::<U, N, To>::new(
            target,
            arguments.to_extent,
            origin * MatrixCoord::new(1, copies),
            thread,
            write_map,
        );
        #[unroll]
        for limb in 0..copies {
            target.store::<N>(&convert::<T, U, N>(&vectors, write_map, kernel.in_limbs, limb));
            target.add_tile_offset(MatrixCoord::new(0, 1));
        }
    }
}

#[cube]
fn convert<T: Numeric, U: Numeric, N: Size>(
    from: &Fragment<T, N>,
    #[comptime] map: ThreadMap,
    #[comptime] in_limbs: bool,
    #[comptime] limb: usize,
) -> Fragment<U, N> {
    let mut converted = Fragment::<U, N>::new(map.iterations());
    let mut registers = converted.writer();
    let mut from = from.reader();
    #[unroll]
    for _ in 0..map.accesses() {
        let values = from.next();
        if in_limbs {
            let limbs = split::<N>(AlignedArray::<f32, N>::cast_from(values));
            registers.push(AlignedArray::<U, N>::cast_from(limbs[limb]));
        } else {
            registers.push(AlignedArray::<U, N>::cast_from(values));
        }
    }
    converted
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Packer {
    majors: [Major; 2],
    tile: MatrixCoord,
    threads: usize,
    in_limbs: bool,
}

pub(super) fn launch(
    queue: &mut Queue,
    copy: &Pack,
    device: &Device,
    handles: [&Handle; 2],
    threads: usize,
    width: usize,
    is_huge: bool,
) {
    let &Pack { extent, major, in_limbs, padding, .. } = copy;
    if major == Major::Column && !in_limbs {
        // The same copy, seen transposed, takes the kernel that writes rows.
        return launch(queue, &copy.clone().transposed(), device, handles, threads, width, is_huge);
    }
    let padding =
        if major == Major::Row { MatrixCoord::new(1, padding) } else { MatrixCoord::new(padding, 1) };
    let to_extent = Pack::target_extent(extent, in_limbs).div_ceil(padding) * padding;
    let (tile, slabs) = (tile_extent(copy.from.dtype.size(), device.shared_memory), Slabs(&copy.batch));
    let (threads, batch, grid) = (threads.min(tile.count() / width), slabs.extent(), extent.div_ceil(tile));
    let code = Packer { majors: [copy.from.major(extent), major], tile, threads, in_limbs };
    let body = |scope: &Scope, arguments: &ArgumentsExpand, code: Packer| {
        expand_with_layouts!(code.majors, pack(scope, arguments, code))
    };
    for slab in 0..slabs.count() {
        let from = MatrixBatch { matrices: &copy.from, extent, slabs }.bind(handles[0], slab, 1, false);
        let to = MatrixBatch { matrices: &copy.to, extent, slabs }.bind(handles[1], slab, width, true);
        let arguments = ArgumentsLaunch { from, to, from_extent: extent, to_extent, batch, grid };
        let kernel = Kernel::<Arguments, _>::new("kerf_pack", threads, body, code);
        queue.launch(kernel, (grid.count() * batch.count()).min(MAX_BLOCKS), is_huge, arguments);
    }
}
