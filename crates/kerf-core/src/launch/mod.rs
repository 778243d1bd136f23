//! Launching kernels.

#[cfg_attr(not(feature = "cuda"), path = "no_direct.rs")]
mod direct;
mod group;
mod hooked;
mod in_turn;
mod planned;
mod queue;
mod thread;
mod unwritten;

pub use crate::compile::kernel::Kernel;
pub use direct::{Direct, Graph, Template};
pub use group::Group;
pub use in_turn::InTurn;
pub use planned::{Buffers, HostBuffers, Planned, Sizes, load};
pub use queue::Queue;
pub use thread::{DeviceThread, send_to};
pub use unwritten::{mark_unwritten, mark_unwritten_by};

/// The most blocks in a launch, on every runtime.
pub const MAX_BLOCKS: usize = 65_535;
/// The most blocks in a launch on CUDA.
pub const MAX_CUDA_BLOCKS: usize = i32::MAX as usize;
