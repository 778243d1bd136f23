//! What NVIDIA's hardware offers.

pub mod limbs;
mod math;
pub mod ptx;

pub use math::{INSTRUCTION_BYTES, INSTRUCTIONS_PER_STAGE, LINE_BYTES, Math, k_tile};
