//! The tilings of the depthwise kernel. Its clocks are counted from its instructions, and not fitted.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine},
};
use crate::{
    kernel::depthwise::{DepthwiseCode, RESIDENT},
    problem::{Depthwise, Problem},
};
use kerf_core::{Device, thread::ACCESS};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const MAX_THREADS: usize = 128;
/// The threads along a pixel's channels. With fewer, their loads use parts of sectors. With more, a block has too few
/// pixels to find their neighbours in the L1.
const ACROSS: [usize; 3] = [16, 8, 4];
/// The lengths of a run of pixels. They are few, because each is another kernel.
const PIXEL_RUNS: [usize; 5] = [8, 7, 4, 2, 1];
const MAX_TAPS: usize = 8;
/// Pixels that lie further apart share few loads.
const MAX_STRIDE: usize = 2;
/// At most one in this many runs of results may pass the end of a line, and so take two rounds.
const RUNS_PER_CROSSING: usize = 4;
/// The instructions that find a line and that load one access, and the clocks for which loads wait.
const LINE_INSTRUCTIONS: usize = 30;
const LOAD_INSTRUCTIONS: usize = 12;
const LOAD_LATENCY: f64 = 500.0;

fn code(problem: &Problem, device: &Device, summed: Depthwise) -> DepthwiseCode {
    let axis = problem.patches.as_ref().and_then(|patches| patches.axes.last()).expect("it has patches");
    let suits = |&run: &usize| {
        let may_cross = summed == Depthwise::Taps && axis.pixels >= RUNS_PER_CROSSING * run;
        run == 1 || (axis.stride <= MAX_STRIDE && (axis.pixels.is_multiple_of(run) || may_cross))
    };
    let pixels = PIXEL_RUNS.into_iter().find(suits).expect("1 suits");
    let taps =
        (2..=MAX_TAPS).rfind(|&run| axis.step.abs() == 1 && axis.taps.is_multiple_of(run)).unwrap_or(1);
    DepthwiseCode {
        summed,
        threads: device.block_threads(MAX_THREADS),
        pixels,
        taps,
        stride: if pixels > 1 { axis.stride as i32 } else { 0 },
        step: if taps > 1 { axis.step as i32 } else { 0 },
    }
}

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, summed: Depthwise) -> Vec<Offer> {
    let code = code(problem, device, summed);
    let offer = |across: usize| {
        let (across, [rows, _]) = (across.min(code.threads), code.runs());
        let most = if summed == Depthwise::Pixels { problem.m / rows } else { usize::MAX };
        let tile = MatrixCoord::new(rows * most.min(code.threads / across), across * ACCESS);
        Offer { problem: problem.clone(), tiling: Tiling::Depthwise(code, tile) }
    };
    // Among tiles of equal cost, the first reads the longest runs.
    ACROSS.map(offer).into()
}

pub(super) fn profile(
    problem: &Problem,
    machine: &Machine,
    code: DepthwiseCode,
    tile: MatrixCoord,
) -> Profile {
    let ([rows, terms], depth) = (code.runs(), code.depth(problem.k));
    let teams = code.threads / (tile.count() / (rows * ACCESS));
    let rounds = (depth / terms) as f64 / teams as f64;
    let clocks = |instructions: usize| (code.threads * instructions) as f64 / ISSUED_LANES;
    let loads = code.offsets().len() + terms;
    let bytes = |pixels: usize| (pixels * tile.column() * problem.dtype().size()) as f64;
    let pixels = if code.summed == Depthwise::Taps { tile.row() } else { depth };
    Profile {
        tile,
        depth,
        resident: RESIDENT,
        step_clocks: rounds * clocks(LINE_INSTRUCTIONS + loads * LOAD_INSTRUCTIONS + rows * terms * ACCESS),
        step_latency: rounds * LOAD_LATENCY,
        step_bytes: [bytes(pixels), bytes(depth)],
        traffic: 1.0,
        item_clocks: clocks(rows * LINE_INSTRUCTIONS),
        start_microseconds: machine.fitted.vector_start_microseconds,
        ..Profile::usual()
    }
}
