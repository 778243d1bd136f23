//! A copy of matrices that would leave a tile mostly empty. Each thread gathers one access, in the order of the
//! target's memory, through any number of axes.

use crate::problem::Pack;
use cubecl::{prelude::*, server::Handle, std::FastDivmod};
use kerf_core::{
    global::{Buffer, BufferLaunch, Matrices},
    launch::{Kernel, MAX_BLOCKS, Queue},
};
use kerf_layout::{Layout, MatrixCoord, RowMajor};

/// The number of axes is compiled in, so it is rounded up to a multiple of this.
const AXES: usize = 6;

/// What a step along it adds to the place in the source, in the target, and along a line.
#[derive(CubeType, CubeLaunch)]
pub struct Axis {
    by_extent: FastDivmod<usize>,
    from: usize,
    to: usize,
    along: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Lines {
    buffer: Buffer,
    offset: usize,
    /// From one element of a line to the next.
    step: usize,
}

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    from: Lines,
    to: Lines,
    /// From the innermost out.
    axes: Sequence<Axis>,
    /// The length of a line, without its padding.
    length: usize,
    accesses: usize,
}

#[cube]
fn gather(arguments: &Arguments, #[comptime] threads: usize) {
    let define!(T) = comptime![arguments.from.buffer.dtype.element()];
    let size!(N) = comptime![arguments.to.buffer.width];
    let line = RowMajor::with_strides(MatrixCoord::new(0, arguments.from.step));
    let source = arguments.from.buffer.tensor::<T, Const<1>, RowMajor>(0usize, line);
    let mut target = arguments.to.buffer.tensor::<T, N, RowMajor>(0usize, RowMajor::new(0usize));

    let first = CUBE_POS_X as usize * threads + UNIT_POS_X as usize;
    for access in range_stepped(first, arguments.accesses, CUBE_COUNT_X as usize * threads) {
        let mut rest = access;
        let mut from = arguments.from.offset;
        let mut to = arguments.to.offset;
        let mut along = 0usize;
        #[unroll]
        for index in 0..arguments.axes.len() {
            let axis = arguments.axes.index(index);
            let (outer, place) = axis.by_extent.div_mod(rest);
            from += place * axis.from;
            to += place * axis.to;
            along += place * axis.along;
            rest = outer;
        }
        let valid = arguments.length - min(along, arguments.length);
        target.write::<N>(to, N::value(), source.read::<N>(from, valid));
    }
}

pub(super) fn launch(
    queue: &mut Queue,
    pack: &Pack,
    [source, target]: [&Handle; 2],
    threads: usize,
    width: usize,
    is_huge: bool,
) {
    let [(length, lines), from, to] =
        [pack.extent, pack.from.strides, pack.to.strides].map(|coord| pack.major.along_and_across(coord));
    let batch =
        (0..pack.batch.len()).map(|axis| [pack.batch[axis], pack.from.batch[axis], pack.to.batch[axis], 0]);
    let line = [length.next_multiple_of(pack.padding) / width, from.0 * width, to.0 * width, width];
    let mut axes: Vec<_> = batch.chain([[lines, from.1, to.1, 0], line]).collect();
    axes.sort_by_key(|&[_, _, to, _]| to);
    axes.resize(axes.len().next_multiple_of(AXES), [1, 0, 0, 0]);

    let bind = |matrices: &Matrices, handle: &Handle, step, width, writable| {
        let buffer = BufferLaunch { handle: handle.clone(), dtype: matrices.dtype, width, writable };
        LinesLaunch { buffer, offset: matrices.offset, step }
    };
    let (from, to) = (bind(&pack.from, source, from.0, 1, false), bind(&pack.to, target, to.0, width, true));
    let accesses: usize = axes.iter().map(|[extent, ..]| extent).product();
    let axes = axes.into_iter().map(|[by_extent, from, to, along]| AxisLaunch { by_extent, from, to, along });
    let arguments = ArgumentsLaunch { from, to, axes: axes.collect(), length, accesses };
    let kernel = Kernel::<Arguments, _>::new("kerf_pack", threads, gather::expand, threads);
    queue.launch(kernel, accesses.div_ceil(threads).clamp(1, MAX_BLOCKS), is_huge, arguments);
}
