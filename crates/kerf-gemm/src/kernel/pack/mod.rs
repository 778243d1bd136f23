//! Copies an operand into a layout that a main loop can read: aligned, transposed, dequantized or split into limbs.

mod dequantize;
mod thin;
mod tiled;

use crate::problem::Pack;
use cubecl::server::Handle;
use kerf_core::{DType, Device, global::WIDEST_ACCESS, launch::Queue};

const MAX_THREADS: usize = 256;
/// Outside CUDA, a vector has at most this many elements.
const PORTABLE_WIDTH: usize = 4;

/// Queues the copy. `scales` are those of a quantized source.
pub(crate) fn launch(
    queue: &mut Queue,
    pack: &Pack,
    device: &Device,
    [from, to]: [&Handle; 2],
    scales: Option<&Handle>,
) {
    let widest = (WIDEST_ACCESS / pack.to.dtype.size()).min(pack.padding);
    let width = if device.is_cuda { widest } else { widest.min(PORTABLE_WIDTH) };
    let (threads, is_huge) =
        (device.block_threads(MAX_THREADS), pack.from.dtype.is_huge(from) || pack.to.dtype.is_huge(to));
    if let Some((quantized, scales)) = pack.quantized.as_ref().zip(scales) {
        let is_huge = is_huge || DType::F16.is_huge(scales);
        dequantize::launch(queue, pack, quantized, [from, scales, to], threads, is_huge);
    } else if pack.is_thin() {
        thin::launch(queue, pack, [from, to], threads, width, is_huge);
    } else {
        tiled::launch(queue, pack, device, [from, to], threads, width, is_huge);
    }
}
