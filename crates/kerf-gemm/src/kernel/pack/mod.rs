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

#[derive(Debug)]
pub(crate) struct Spec {
    kernel: Copier,
    dtypes: [DType; 2],
    bytes: usize,
}

#[derive(Debug)]
#[allow(clippy::large_enum_variant)]
enum Copier {
    Tiled(tiled::Spec),
    Thin(thin::Spec),
    Dequantize(dequantize::Spec),
}

impl Spec {
    pub fn new(pack: &Pack, device: &Device) -> Self {
        let widest = (WIDEST_ACCESS / pack.to.dtype.size()).min(pack.padding);
        let width = if device.is_cuda { widest } else { widest.min(PORTABLE_WIDTH) };
        let threads = device.block_threads(MAX_THREADS);
        let kernel = if let Some(quantized) = &pack.quantized {
            Copier::Dequantize(dequantize::Spec::new(pack, quantized, threads))
        } else if pack.is_thin() {
            Copier::Thin(thin::Spec::new(pack, threads, width))
        } else {
            Copier::Tiled(tiled::Spec::new(pack, device, threads, width))
        };
        Self { kernel, dtypes: [pack.from.dtype, pack.to.dtype], bytes: pack.bytes }
    }

    /// Queues the copy of `from`, and returns its buffer.
    pub fn launch(&self, queue: &mut Queue, from: &Handle, scales: Option<&Handle>) -> Handle {
        let to = queue.workspace(self.bytes);
        self.launch_into(queue, from, scales, &to);
        to
    }

    pub fn launch_into(&self, queue: &mut Queue, from: &Handle, scales: Option<&Handle>, to: &Handle) {
        let is_huge = self.dtypes[0].is_huge(from) || self.dtypes[1].is_huge(to);
        match &self.kernel {
            Copier::Tiled(spec) => spec.launch(queue, from, to, is_huge),
            Copier::Thin(spec) => spec.launch(queue, from, to, is_huge),
            Copier::Dequantize(spec) => {
                let scales = scales.expect("the buffers of a quantized B were checked");
                spec.launch(queue, [from, scales], to, is_huge || DType::F16.is_huge(scales))
            }
        }
    }
}
