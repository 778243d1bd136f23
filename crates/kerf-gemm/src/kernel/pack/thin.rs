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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Gather {
    threads: usize,
}

impl Kernel for Gather {
    const NAME: &'static str = "kerf_pack";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.threads
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        gather::expand(scope, arguments, self.threads)
    }
}

#[derive(Debug)]
pub(super) struct Spec {
    kernel: Gather,
    pack: Pack,
    width: usize,
    /// The fields of each [`Axis`].
    axes: Vec<[usize; 4]>,
}

impl Spec {
    pub fn new(pack: &Pack, threads: usize, width: usize) -> Self {
        let [(length, lines), from, to] =
            [pack.extent, pack.from.strides, pack.to.strides].map(|coord| pack.major.along_and_across(coord));
        let batch = (0..pack.batch.len())
            .map(|axis| [pack.batch[axis], pack.from.batch[axis], pack.to.batch[axis], 0]);
        let line = [length.next_multiple_of(pack.padding) / width, from.0 * width, to.0 * width, width];
        let mut axes: Vec<_> = batch.chain([[lines, from.1, to.1, 0], line]).collect();
        axes.sort_by_key(|&[_, _, to, _]| to);
        axes.resize(axes.len().next_multiple_of(AXES), [1, 0, 0, 0]);
        Self { kernel: Gather { threads }, pack: pack.clone(), width, axes }
    }

    pub fn launch(&self, queue: &mut Queue, from: &Handle, to: &Handle, is_huge: bool) {
        let pack = &self.pack;
        let lines = |matrices: &Matrices, handle: &Handle, width, writable| LinesLaunch {
            buffer: BufferLaunch { handle: handle.clone(), dtype: matrices.dtype, width, writable },
            offset: matrices.offset,
            step: pack.major.along_and_across(matrices.strides).0,
        };
        let axis = |&[by_extent, from, to, along]: &[usize; 4]| AxisLaunch { by_extent, from, to, along };
        let accesses: usize = self.axes.iter().map(|[extent, ..]| extent).product();
        let arguments = ArgumentsLaunch {
            from: lines(&pack.from, from, 1, false),
            to: lines(&pack.to, to, self.width, true),
            axes: self.axes.iter().map(axis).collect(),
            length: pack.major.along_and_across(pack.extent).0,
            accesses,
        };
        let blocks = accesses.div_ceil(self.kernel.threads).clamp(1, MAX_BLOCKS);
        queue.launch(self.kernel, blocks, is_huge, arguments);
    }
}
