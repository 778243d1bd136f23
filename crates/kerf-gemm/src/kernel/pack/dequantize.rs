//! A copy of a quantized matrix as floats. Each thread makes one access of them.

use crate::{
    operand::quantized::{Scales, ScalesLaunch},
    problem::{Pack, Quantized},
};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    Major,
    global::{Global, GlobalSpec, Matrices, MatrixBatch, Slabs},
    launch::{Kernel, MAX_BLOCKS, Queue},
    thread::{ACCESS, Access},
};
use kerf_layout::{Coord, MatrixCoord, RowMajor};

/// The lines that a block takes at a time, so that a thread has several loads in flight.
const LINES: usize = 8;

#[derive(CubeType, CubeLaunch)]
pub struct Arguments {
    words: Global,
    scales: Scales,
    to: Global,
    length: usize,
    lines: usize,
    /// The tiles along a line, and in all.
    across: usize,
    tiles: usize,
}

#[cube]
fn dequantize(arguments: &Arguments, #[comptime] threads: usize) {
    let define!(T) = comptime![arguments.to.buffer.dtype.element()];
    let is_along_k = comptime![arguments.scales.format.major == Major::K];
    let mut target = arguments.to.matrix::<T, Access, RowMajor>(Coord::<3>::new(0, 0, 0));
    for tile in range_stepped(CUBE_POS_X as usize, arguments.tiles, CUBE_COUNT_X as usize) {
        let along = (tile % arguments.across * threads + UNIT_POS_X as usize) * ACCESS;
        if along < arguments.length {
            #[unroll]
            for index in 0..LINES {
                // Past the end, the last line is written again.
                let line = min(tile / arguments.across * LINES + index, arguments.lines - 1);
                let at =
                    if is_along_k { MatrixCoord::new(line, along) } else { MatrixCoord::new(along, line) };
                let offset = target.offset(at);
                target.write::<Access>(
                    offset,
                    ACCESS,
                    arguments.scales.dequantize::<T>(&arguments.words, at),
                );
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Dequantize {
    threads: usize,
}

impl Kernel for Dequantize {
    const NAME: &'static str = "kerf_dequantize";
    type Arguments = Arguments;

    fn threads(&self) -> usize {
        self.threads
    }

    fn expand(&self, scope: &Scope, arguments: &ArgumentsExpand) {
        dequantize::expand(scope, arguments, self.threads)
    }
}

#[derive(Debug)]
pub(super) struct Spec {
    kernel: Dequantize,
    words: GlobalSpec,
    quantized: Quantized,
    to: GlobalSpec,
    extent: MatrixCoord,
}

impl Spec {
    pub fn new(pack: &Pack, quantized: &Quantized, threads: usize) -> Self {
        let spec = |matrices: &Matrices, width| {
            GlobalSpec::new(MatrixBatch { matrices, extent: pack.extent, slabs: Slabs(&pack.batch) }, width)
        };
        let (words, to) = (spec(&pack.from, 1), spec(&pack.to, ACCESS));
        Self { kernel: Dequantize { threads }, words, quantized: quantized.clone(), to, extent: pack.extent }
    }

    pub fn launch(&self, queue: &mut Queue, [words, scales]: [&Handle; 2], to: &Handle, is_huge: bool) {
        let (length, lines) = self.quantized.format.major.along_and_across(self.extent);
        let across = length.div_ceil(self.kernel.threads * ACCESS);
        let tiles = across * lines.div_ceil(LINES);
        let (words, scales) = (self.words.readable(words, 0), ScalesLaunch::of(&self.quantized, scales));
        let arguments =
            ArgumentsLaunch { words, scales, to: self.to.writable(to, 0), length, lines, across, tiles };
        queue.launch(self.kernel, tiles.min(MAX_BLOCKS), is_huge, arguments);
    }
}
