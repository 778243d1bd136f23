//! Launching kernels.

mod kernel;
mod queue;
mod unwritten;

pub use kernel::Kernel;
pub use queue::Queue;

/// The most blocks in a launch, on every runtime.
pub const MAX_BLOCKS: usize = 65_535;
