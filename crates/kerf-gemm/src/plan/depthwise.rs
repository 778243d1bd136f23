//! The tilings of the depthwise kernel. Its clocks are counted from its instructions, and not fitted.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine, REGISTERS},
};
use crate::{
    kernel::depthwise::DEPTH,
    problem::{Depthwise, Problem},
};
use kerf_core::{Device, thread::ACCESS};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const MAX_THREADS: usize = 256;
/// With fewer threads along a pixel's channels, their loads use parts of sectors.
const MIN_ACROSS: usize = 4;
const THREAD_REGISTERS: usize = 48;
/// A term finds its place, loads twice and multiplies, and then waits for the L2.
const TERM_INSTRUCTIONS: f64 = 40.0;
const TERM_LATENCY: f64 = 300.0;

pub(super) fn offers(problem: &Arc<Problem>, device: &Device, sums: Depthwise) -> Vec<Offer> {
    let threads = device.block_threads(MAX_THREADS);
    let tile = |bits: u32| MatrixCoord::new(threads >> bits, ACCESS << bits);
    let offer = |bits| Offer { problem: problem.clone(), tiling: Tiling::Depthwise(sums, tile(bits)) };
    // Among tiles of equal cost, the widest reads the longest runs.
    (MIN_ACROSS.min(threads).ilog2()..=threads.ilog2()).rev().map(offer).collect()
}

pub(super) fn profile(problem: &Problem, Machine { fitted, .. }: &Machine, tile: MatrixCoord) -> Profile {
    let (threads, terms) = (tile.count() / ACCESS, DEPTH.min(problem.k) as f64);
    let bytes = |elements: usize| terms * (elements * problem.dtype().size()) as f64;
    let term_clocks = threads as f64 * TERM_INSTRUCTIONS / ISSUED_LANES;
    Profile {
        tile,
        depth: DEPTH,
        resident: REGISTERS / (threads * THREAD_REGISTERS),
        step_clocks: terms * term_clocks,
        step_latency: terms * TERM_LATENCY,
        step_bytes: [bytes(tile.count()), bytes(tile.column())],
        traffic: 1.0,
        item_clocks: term_clocks,
        start_microseconds: fitted.vector_start_microseconds,
        ..Profile::usual()
    }
}
