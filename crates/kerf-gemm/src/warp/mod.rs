//! The warp level: a warp's tile, fed from shared memory.

pub mod mma;
pub mod simt;

/// Threads in a warp. The SIMT loop only counts in these, and runs on subgroups of any size.
pub const LANES: usize = 32;
