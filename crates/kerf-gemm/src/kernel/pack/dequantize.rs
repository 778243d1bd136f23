//! A copy of a quantized matrix as floats. Each thread makes one access of them.

use crate::{
    operand::quantized::{Scales, ScalesLaunch},
    problem::{Pack, Quantized},
};
use cubecl::{prelude::*, server::Handle};
use kerf_core::{
    Major,
    global::{Global, MatrixBatch, Slabs},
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

pub(super) fn launch(
    queue: &mut Queue,
    pack: &Pack,
    quantized: &Quantized,
    [words, scales, to]: [&Handle; 3],
    threads: usize,
    is_huge: bool,
) {
    let (length, lines) = quantized.format.major.along_and_across(pack.extent);
    let across = length.div_ceil(threads * ACCESS);
    let tiles = across * lines.div_ceil(LINES);
    let batch = |matrices| MatrixBatch { matrices, extent: pack.extent, slabs: Slabs(&pack.batch) };
    let (words, to) = (batch(&pack.from).bind(words, 0, 1, false), batch(&pack.to).bind(to, 0, ACCESS, true));
    let scales = ScalesLaunch::of(quantized, scales);
    let kernel = Kernel::<Arguments, _>::new("kerf_dequantize", threads, dequantize::expand, threads);
    let arguments = ArgumentsLaunch { words, scales, to, length, lines, across, tiles };
    queue.launch(kernel, tiles.min(MAX_BLOCKS), is_huge, arguments);
}
