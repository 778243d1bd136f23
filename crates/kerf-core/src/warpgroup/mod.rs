//! The warpgroup level: four warps multiply 64 rows by `wgmma`, with B straight from shared memory.

mod accumulator;
mod descriptor;
pub mod exchange;

pub use accumulator::{WarpgroupAccumulator, WarpgroupAccumulatorExpand};
pub use descriptor::{Descriptor, DescriptorExpand, DescriptorLaunch};

pub const WARPS: usize = 4;
pub const THREADS: usize = 128;
pub const ROWS: usize = 64;
