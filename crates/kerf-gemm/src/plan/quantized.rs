//! The tiling of the loop for quantized weights.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine},
};
use crate::{
    mainloop::quantized::QuantizedCode,
    problem::{Format, Problem},
};
use kerf_core::{Major, Side, arch::Math, warp::accumulator::ATOM};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

/// It takes only whole patches in aligned lines.
pub(super) fn offer(problem: &Arc<Problem>, format: Format, math: Math) -> Option<Offer> {
    let rows = if problem.m <= ATOM.column() { ATOM.column() } else { 2 * ATOM.column() };
    let code = QuantizedCode { format, math, rows };
    let (patch, majors) = (code.patch(), [Major::K, format.major]);
    let is_aligned = |side| problem.operand(side).vector_width(majors[side], code.widths()[side]) > 1;
    let is_whole = problem.n.is_multiple_of(patch.row()) && problem.k.is_multiple_of(patch.column());
    (is_whole && Side::BOTH.into_iter().all(is_aligned))
        .then(|| Offer { problem: problem.clone(), tiling: Tiling::Quantized(code) })
}

pub(super) fn profile(
    problem: &Problem,
    Machine { rates, fitted, .. }: &Machine,
    code: &QuantizedCode,
) -> Profile {
    let (tile, depth) = (code.tile(), code.depth());
    let weights = MatrixCoord::new(tile.column(), depth.min(problem.k));
    let conversions = weights.count() as f64 * fitted.quantized_element / ISSUED_LANES;
    let bytes = [
        tile.row().min(problem.m) * weights.column() * problem.dtype().size(),
        weights.count() * code.format.bits() / 8,
    ];
    Profile {
        tile,
        depth,
        resident: 1,
        step_clocks: conversions.max((weights.count() * tile.row()) as f64 / rates.mma),
        step_latency: fitted.quantized_latency,
        step_bytes: bytes.map(|bytes| bytes as f64),
        traffic: fitted.vector_traffic,
        item_clocks: fitted.quantized_item,
        start_microseconds: fitted.vector_start_microseconds,
        ..Profile::usual()
    }
}
