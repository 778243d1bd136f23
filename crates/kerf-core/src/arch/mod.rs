//! What NVIDIA's hardware offers.

pub mod limbs;
mod math;
pub mod ptx;

pub use math::{INSTRUCTION_BYTES, INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math, k_tile};

/// From this compute capability on, a kernel may start before the one before it has ended.
pub const DEPENDENT_LAUNCH_SM: u32 = 90;
