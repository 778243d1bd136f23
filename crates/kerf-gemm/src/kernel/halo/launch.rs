//! The arguments of both kernels.

use super::{
    HaloTiling, RESIDENT, RUN, pixels, taps,
    tile::{SourceLaunch, SpanLaunch, TilesLaunch},
};
use crate::{
    bindings::Bindings,
    problem::{Depthwise, HaloAxis},
};
use kerf_core::{
    Major, Side,
    launch::{Kernel, MAX_BLOCKS, Queue},
    thread::ACCESS,
};
use kerf_layout::MatrixCoord;

/// `pixels` are the results of a tile along `axis`, for which `places` are staged.
fn span(axis: &HaloAxis, pixels: usize, places: usize) -> SpanLaunch {
    let last_read = (axis.start + axis.reach(axis.pixels) as isize).max(0) as usize;
    SpanLaunch {
        by_places: places,
        start: axis.start as i32,
        step: pixels * axis.stride,
        extent: axis.extent,
        by_spread: axis.spread,
        end: last_read.min((axis.extent - 1) * axis.spread + 1),
    }
}

pub(crate) fn launch(queue: &mut Queue, bindings: &Bindings, tiling: &HaloTiling) {
    let (problem, &HaloTiling { code, across, runs, lines, images, staged, pitch, grid }) =
        (bindings.problem, tiling);
    let halo = problem.halo.expect("the tiling is of a halo");
    let [height, width] = &halo.axes;
    let global = |side: Side, major, width| {
        let operand = problem.operand(side);
        operand.bind(&bindings.operands[side], 0, operand.vector_width(major, width), false)
    };
    let image = SourceLaunch {
        global: global(Side::A, Major::K, code.width),
        height: span(height, lines, staged[0]),
        width: span(width, runs * RUN, staged[1]),
        places: images * staged[0] * staged[1],
        pitch,
    };
    let tiles = TilesLaunch {
        images: halo.images,
        channels: problem.n,
        across,
        slots: code.threads / across,
        by_grid_runs: grid[2],
        by_grid_lines: grid[1],
        tile_images: images,
        by_lines: lines,
        by_runs: runs,
        items: images * lines * runs,
    };
    let (taps, staged_lines, stride) = (MatrixCoord::new(height.taps, width.taps), staged[0], height.stride);

    if problem.depthwise == Some(Depthwise::Taps) {
        let channel_blocks = problem.n.div_ceil(across * code.width);
        let blocks = channel_blocks * grid.iter().product::<usize>();
        let arguments = taps::ArgumentsLaunch {
            image,
            weights: global(Side::B, Major::MN, 1),
            group_strides: halo.group_strides.into(),
            tiles,
            destination: bindings.destination(code.width),
            channel_blocks,
            blocks,
            result: MatrixCoord::new(height.pixels, width.pixels),
            tile: MatrixCoord::new(lines, runs * RUN),
            taps,
            reversal: halo.is_reversed.into(),
            staged_lines,
            stride,
            spread: height.spread,
            phase: (height.start - 1).rem_euclid(height.spread as isize) as usize,
        };
        let kernel =
            Kernel::<taps::Arguments, _>::new("kerf_depthwise", code.threads, taps::sum_taps::expand, code);
        return queue.launch(
            Kernel { resident_blocks: RESIDENT, ..kernel },
            blocks.min(MAX_BLOCKS),
            bindings.is_huge,
            arguments,
        );
    }
    let result = |axis: &HaloAxis, places| {
        span(&HaloAxis { extent: axis.pixels, pixels: axis.pixels, ..HaloAxis::UNIT }, places, places)
    };
    let arguments = pixels::ArgumentsLaunch {
        image,
        gradient: SourceLaunch {
            global: global(Side::B, Major::MN, code.width),
            height: result(height, lines),
            width: result(width, runs * RUN),
            places: images * lines * runs * RUN,
            pitch: (runs * RUN + 1) * across,
        },
        tiles,
        schedule: bindings.distribution.argument(),
        destination: bindings.destination(ACCESS),
        partials: bindings.partials(ACCESS),
        taps,
        tap_runs: height.taps * width.taps.div_ceil(code.taps),
        staged_lines,
        lines,
        stride,
    };
    let kernel =
        Kernel::<pixels::Arguments, _>::new("kerf_depthwise", code.threads, pixels::sum_pixels::expand, code);
    queue.launch(
        Kernel { resident_blocks: RESIDENT, ..kernel },
        bindings.distribution.workers,
        bindings.is_huge,
        arguments,
    );
}
