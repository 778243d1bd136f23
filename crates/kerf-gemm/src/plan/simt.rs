//! The tilings of the SIMT loop.

use super::{
    cost::Profile,
    offer::{Offer, Tiling},
    rates::{ISSUED_LANES, Machine, REGISTERS},
};
use crate::{error::Error, mainloop::simt::SimtTiling, problem::Problem};
use kerf_core::{DType, Device, Side};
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

/// The most registers that an accumulator may take on CUDA, and elsewhere or for 64-bit types. Through Vulkan, a larger
/// one is slower on the same card.
const CUDA_REGISTERS: usize = 128;
const PORTABLE_REGISTERS: usize = 32;
/// The registers that a thread needs besides its accumulator.
const OTHER_REGISTERS: usize = 64;
const MAX_RESIDENT: usize = 16;

fn shared_bytes(tiling: &SimtTiling, dtype: DType) -> usize {
    tiling.staged_elements() * dtype.accumulator().size()
}

fn registers(tiling: &SimtTiling, dtype: DType) -> usize {
    tiling.thread.count() * dtype.accumulator().size() / size_of::<u32>()
}

pub(super) fn offers(problem: &Arc<Problem>, device: &Device) -> Result<Vec<Offer>, Error> {
    let dtype = problem.dtype();
    let (least_threads, least_shared) = (SMALLEST.threads(), shared_bytes(&SMALLEST, dtype));
    Error::check_limit("the number of threads in Kerf's smallest block", least_threads, device.max_threads)?;
    Error::check_limit("the shared memory of Kerf's smallest block", least_shared, device.shared_memory)?;
    let max_registers =
        if device.is_cuda && dtype.size() <= size_of::<u32>() { CUDA_REGISTERS } else { PORTABLE_REGISTERS };
    let fits = |tiling: &SimtTiling| {
        tiling.threads() <= device.max_threads
            && shared_bytes(tiling, dtype) <= device.shared_memory
            && registers(tiling, dtype) <= max_registers
    };
    let offer = |tiling| Offer { problem: problem.clone(), tiling: Tiling::Simt(tiling) };
    Ok(TILINGS.into_iter().filter(fits).map(offer).collect())
}

pub(super) fn profile(problem: &Problem, machine: &Machine, tiling: &SimtTiling) -> Profile {
    let (Machine { device, rates, fitted }, dtype) = (machine, problem.dtype());
    // Besides its multiply-adds, a thread issues loads from shared memory and stages its share.
    let edge = |tile: MatrixCoord| (tile.row() + tile.column()) as f64 / tile.count() as f64;
    let issue = fitted.simt_step + fitted.simt_load * edge(tiling.thread) + edge(tiling.block);
    let block_registers = tiling.threads() * (registers(tiling, dtype) + OTHER_REGISTERS);
    let store_instructions = fitted.simt_store_instructions + problem.gemm.epilogue.instructions() as f64;
    Profile {
        tile: tiling.block,
        depth: tiling.depth,
        resident: (device.shared_memory / shared_bytes(tiling, dtype))
            .min(REGISTERS / block_registers)
            .clamp(1, MAX_RESIDENT),
        step_clocks: (tiling.block.count() * tiling.depth) as f64 / rates.simt(dtype) * issue,
        step_latency: fitted.simt_latency + (tiling.thread.count() * tiling.depth) as f64,
        step_bytes: Side::BOTH.map(|side| (tiling.block[side] * tiling.depth * dtype.size()) as f64),
        traffic: fitted.simt_traffic,
        item_clocks: fitted.simt_item + tiling.block.count() as f64 * store_instructions / ISSUED_LANES,
        start_microseconds: fitted.simt_start_microseconds,
        // Beside tensor cores, a model in 16 bits has neither this tiling's kernel nor that of any other.
        rare_kernels: [if device.sm.is_some() && dtype.is_half() { 2.0 } else { 0.0 }; 2],
        ..Profile::usual()
    }
}
