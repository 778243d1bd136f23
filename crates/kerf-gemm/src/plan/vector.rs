//! The tilings of the matrix-vector loop.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine, REGISTERS},
};
use crate::{mainloop::vector::VectorCode, problem::Problem};
use kerf_core::{
    Device, Major, Side,
    arch::{DEPENDENT_LAUNCH_SM, LINE_BYTES},
    global::WIDEST_ACCESS,
    thread::ACCESS,
};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const MAX_THIN: usize = 8;
const MAX_THREADS: usize = 256;
/// The registers that a thread needs besides its sums and as many factors.
const OTHER_REGISTERS: usize = 96;
/// Memory is read in pieces of this many bytes, however few of them are used.
const SECTOR_BYTES: usize = 32;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device) -> Vec<Offer> {
    let (is_plain, dtype) = (problem.quantized.is_none(), problem.dtype());
    let wide = if is_plain && problem.m > problem.n { Side::A } else { Side::B };
    let is_tuned = device.is_cuda && is_plain;
    let code = VectorCode {
        wide,
        major: problem.majors()[wide],
        thin: problem.extent()[wide.other()].next_power_of_two(),
        // WGSL has no wider vector than an access, and a word of int8 is no wider either.
        width: if is_tuned && dtype.is_half() { WIDEST_ACCESS / dtype.size() } else { ACCESS },
        threads: device.block_threads(MAX_THREADS),
        prefetches: is_tuned && device.sm.is_some(),
        starts_early: is_tuned && device.sm >= Some(DEPENDENT_LAUNCH_SM),
    };
    let shared_bytes = code.threads * (code.width + code.thin) * dtype.accumulator().size();
    let suits = code.thin <= MAX_THIN
        && shared_bytes <= device.shared_memory
        && !problem.is_empty()
        && problem.patches.is_none();
    let tile = |rows| match wide {
        // The epilogue takes whole accesses.
        Side::A => MatrixCoord::new(rows, code.thin.max(ACCESS)),
        Side::B => MatrixCoord::new(code.thin, rows),
    };
    let rows = (code.width.ilog2()..=code.threads.ilog2()).filter(|_| suits).map(|bits| 1 << bits);
    rows.map(|rows| Offer { problem: problem.clone(), tiling: Tiling::Vector(code, tile(rows)) }).collect()
}

pub(super) fn profile(problem: &Problem, machine: &Machine, code: &VectorCode, tile: MatrixCoord) -> Profile {
    let (Machine { rates, fitted, .. }, dtype) = (machine, problem.dtype());
    let (rows, size) = (tile[code.wide], dtype.size());
    let bits = problem.quantized.as_ref().map_or(8 * size, |quantized| quantized.format.bits());
    let depth = code.depth(rows);
    // What a step reads of a line, and of how many lines.
    let inside = MatrixCoord::new(rows, depth.min(problem.k.max(1)));
    let (length, lines) = code.major.along_and_across(inside);
    let line_bytes = (length * bits).div_ceil(8);
    let (loads, conversion) = match problem.quantized {
        // A word and its scale.
        Some(_) => (2.0, fitted.quantized_element),
        None => ((code.width / problem.operand(code.wide).vector_width(code.major, code.width)) as f64, 0.0),
    };
    let cache_clocks = (lines * line_bytes.div_ceil(LINE_BYTES)) as f64 * loads * fitted.vector_line;
    let element = fitted.vector_element + conversion + code.thin as f64 * fitted.vector_row;
    let arithmetic = (rows * depth) as f64 * element / rates.simt(dtype);
    let mut step_bytes = [(code.thin * inside.column() * size) as f64; 2];
    step_bytes[code.wide] = (lines * line_bytes.next_multiple_of(SECTOR_BYTES)) as f64;
    // The sums of squares that lie along K meet in few banks of shared memory.
    let conflicts = if code.major == Major::K { rows.min(32) } else { code.width };
    let exchange = (code.threads * code.width * conflicts) as f64 / ISSUED_LANES;
    Profile {
        tile,
        depth,
        resident: (REGISTERS / (code.threads * (2 * code.thin * code.width + OTHER_REGISTERS))).max(1),
        step_clocks: arithmetic.max(cache_clocks),
        step_latency: fitted.vector_latency,
        step_bytes,
        traffic: fitted.vector_traffic + fitted.vector_run_bytes / line_bytes as f64,
        item_clocks: fitted.vector_item + code.thin as f64 * exchange * fitted.vector_exchange,
        start_microseconds: fitted.vector_start_microseconds,
        ..Profile::usual()
    }
}
