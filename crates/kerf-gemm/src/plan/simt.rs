//! The tilings of the SIMT loop.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::Rates,
};
use crate::{error::Error, mainloop::simt::SimtTiling, problem::Problem};
use kerf_core::{Device, Side};
use kerf_layout::MatrixCoord;
use std::sync::Arc;

const fn tiling(
    rows: usize,
    columns: usize,
    depth: usize,
    thread_rows: usize,
    thread_columns: usize,
) -> SimtTiling {
    SimtTiling {
        block: MatrixCoord::new(rows, columns),
        depth,
        thread: MatrixCoord::new(thread_rows, thread_columns),
    }
}

const SMALLEST: SimtTiling = tiling(32, 32, 16, 4, 4);
const TILINGS: [SimtTiling; 5] = [
    tiling(128, 128, 8, 16, 8),
    tiling(64, 128, 16, 8, 8),
    tiling(64, 64, 16, 4, 4),
    SMALLEST,
    tiling(16, 64, 16, 4, 4),
];

pub(super) fn offers(problem: &Arc<Problem>, device: &Device) -> Result<Vec<Offer>, Error> {
    let dtype = problem.dtype();
    let words = dtype.accumulator().size() / 4;
    Error::check_limit(
        "the number of threads in Kerf's smallest block",
        SMALLEST.threads(),
        device.max_threads,
    )?;
    let least_shared = SMALLEST.staged_elements() * dtype.accumulator().size();
    Error::check_limit("the shared memory of Kerf's smallest block", least_shared, device.shared_memory)?;
    // Only NVIDIA GPUs are known to give a thread the registers for more.
    let max_registers = if device.sm.is_some() { 128 } else { 64 };
    let offer = |tiling: SimtTiling| {
        let (threads, shared) = (tiling.threads(), tiling.staged_elements() * words * 4);
        let registers = tiling.thread.count() * words;
        if threads > device.max_threads
            || shared > device.shared_memory
            || registers > max_registers
            || (words > 1 && registers > 32)
        {
            return None;
        }
        // Besides its multiply-adds, a thread issues loads from shared memory and stages its share.
        let edge = |tile: MatrixCoord| (tile.row() + tile.column()) as f64 / tile.count() as f64;
        let issue = 0.6 + 3.0 * edge(tiling.thread) + edge(tiling.block);
        let profile = Profile {
            tile: tiling.block,
            depth: tiling.depth,
            blocks: 1,
            neighbours: 1,
            resident: (device.shared_memory / shared).min(65_536 / (threads * (registers + 64))).clamp(1, 16),
            step_clocks: (tiling.block.count() * tiling.depth) as f64 / Rates::of(device).simt(dtype) * issue,
            step_latency: 700.0 + (tiling.thread.count() * tiling.depth) as f64,
            step_bytes: Side::BOTH.map(|side| (tiling.block[side] * tiling.depth * dtype.size()) as f64),
            step_work: 0.0,
            item_clocks: 800.0
                + (tiling.block.count() * (8 + problem.gemm.epilogue.instructions())) as f64 / 128.0,
            hidden_clocks: 0.0,
            start_microseconds: 2.5,
            rare_kernels: [if device.sm.is_some() && dtype.is_half() { 2.0 } else { 0.0 }; 2],
            persistent: false,
        };
        Some(Offer { problem: problem.clone(), tiling: Tiling::Simt(tiling), profile })
    };
    Ok(TILINGS.into_iter().filter_map(offer).collect())
}
