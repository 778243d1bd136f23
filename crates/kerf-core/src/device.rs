//! What the planner knows about a device.

use crate::DType;
use cubecl::{ir::features::TypeUsage, prelude::*};
use enumset::EnumSet;

/// A description of a device: plain data, so that plans can be made and tested without one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Device {
    /// The compute capability, such as 90, if kernels can use tensor cores and inline PTX.
    pub sm: Option<u32>,
    /// Whether it runs through CUDA. Every such card has warps of 32 threads, 255 registers for a thread and large grids.
    pub is_cuda: bool,
    /// Whether kernels can index with 64 bits.
    pub has_wide_indices: bool,
    /// Whether a barrier may stand in a loop whose length comes from memory. The shader compilers of DX12 and of browsers
    /// refuse such a loop, because they cannot prove that all threads run it alike.
    pub has_dynamic_barriers: bool,
    /// The blocks that run side by side, at the least.
    pub multiprocessors: usize,
    /// Whether it has the faster memory that tells an H200 from an H100.
    pub has_hbm3e: bool,
    /// Whether its compiler knows `st.async`, with which the blocks of a cluster add their sums up.
    pub has_async_stores: bool,
    /// The most shared memory that one block can have, in bytes.
    pub shared_memory: usize,
    /// The most threads of a block.
    pub max_threads: usize,
    /// The most buffers of a launch.
    pub max_bindings: usize,
    /// The types that buffers can hold.
    dtypes: EnumSet<DType>,
}

/// Assumed where a runtime does not say how many multiprocessors there are. Too few leave a large card idle, while too
/// many only split some tiles needlessly.
const TYPICAL_MULTIPROCESSORS: usize = 32;
const NVIDIA_MULTIPROCESSORS: usize = 128;

fn toolkit_has_async_stores(sm: u32) -> bool {
    cfg_select! {
        feature = "cuda" => {
            use crate::compile::cuda::{compiler::Compiler, nvrtc::HAS_ASYNC_STORES};
            Compiler::get(sm).as_ref().is_ok_and(|found| found.release.version >= HAS_ASYNC_STORES)
        }
        _ => { _ = sm; false }
    }
}

impl Device {
    /// The device behind `client`.
    pub fn of(client: &Client) -> Self {
        let properties = client.properties();
        let hardware = &properties.hardware;
        // CubeCL offers asynchronous copies only with the compiler that also takes inline PTX.
        let takes_ptx = client.name() == "cuda" && properties.features.copy_async;
        let sm = properties.identity.fingerprint.strip_prefix("ptx_sm").and_then(|sm| sm.parse().ok());
        let stored =
            |dtype: &DType| properties.type_usage(ElemType::from(*dtype)).contains(TypeUsage::Buffer);
        let name = &properties.identity.name;
        let assumed =
            if name.starts_with("NVIDIA") { NVIDIA_MULTIPROCESSORS } else { TYPICAL_MULTIPROCESSORS };
        // CubeCL does not name wgpu's backend, but it gives a PCI address only to a Vulkan adapter.
        let is_vulkan = properties.identity.physical.as_ref().is_some_and(|card| card.pci_address.is_some());
        let is_dx12 = cfg!(windows) && client.name() == "wgpu<wgsl>" && !is_vulkan;
        Self {
            sm: sm.filter(|_| takes_ptx),
            is_cuda: client.name() == "cuda",
            has_wide_indices: properties.supports_address(AddressType::U64),
            has_dynamic_barriers: !is_dx12 && !cfg!(target_family = "wasm"),
            has_hbm3e: Self::has_hbm3e(name),
            has_async_stores: takes_ptx && sm.is_some_and(toolkit_has_async_stores),
            multiprocessors: hardware.num_streaming_multiprocessors.map_or(assumed, |n| n as usize),
            shared_memory: hardware.max_shared_memory_size,
            max_threads: hardware.max_units_per_cube.min(hardware.max_cube_dim.0) as usize,
            max_bindings: hardware.max_bindings as usize,
            dtypes: EnumSet::all().iter().filter(stored).collect(),
        }
    }

    /// An NVIDIA GPU of compute capability `sm` (90 for Hopper) with that many multiprocessors.
    pub fn nvidia(sm: u32, multiprocessors: usize) -> Self {
        let shared_kib = match sm {
            ..70 => 48,
            70..80 => 64,
            80 | 87 => 163,
            90..120 => 227,
            _ => 99,
        };
        Self {
            sm: (sm >= 80).then_some(sm),
            is_cuda: true,
            has_wide_indices: true,
            has_dynamic_barriers: true,
            multiprocessors: multiprocessors.max(1),
            has_hbm3e: false,
            has_async_stores: true,
            shared_memory: shared_kib * 1024,
            max_threads: 1024,
            max_bindings: 1024,
            dtypes: EnumSet::all(),
        }
    }

    /// Whether the card of this name has such memory.
    pub fn has_hbm3e(name: &str) -> bool {
        ["H200", "B200", "B300"].iter().any(|model| name.to_uppercase().contains(model))
    }

    /// Whether Kerf has tensor-core kernels for this device.
    pub fn has_tensor_core_kernels(&self) -> bool {
        self.sm.is_some()
    }

    /// `wanted`, or the largest power of two below it that a block can have.
    pub fn block_threads(&self, wanted: usize) -> usize {
        wanted.min(1 << self.max_threads.max(1).ilog2())
    }

    /// Whether the device's buffers can hold `dtype`, and all kernels can compute with it.
    pub fn supports(&self, dtype: DType) -> bool {
        self.dtypes.contains(dtype) && !dtype.is_fp8()
    }

    /// Whether its tensor cores multiply FP8, as they do from Ada on.
    pub fn has_fp8(&self) -> bool {
        self.sm.is_some_and(|sm| sm >= 89)
    }
}
