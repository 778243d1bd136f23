//! The Hopper GEMM: persistent blocks in clusters of two, each with a warpgroup of producers and two
//! of consumers.
//!
//! The consumers divide the work in one of two ways:
//!
//! - *Cooperative*: each takes 64 rows of a 128-row tile, which loads the least.
//! - *Ping-pong*: they take 64-row tiles in turn, so one's epilogue hides behind the other's main loop.
//!
//! The two blocks of a cluster work apart, or share the loads of one operand, or take the same tile and half of K each.
//!
//! `body` is the kernel. `tiling` is what the planner chooses for it, `memory` divides the block's shared memory, and
//! `launch` makes the arguments.

mod body;
mod launch;
mod memory;
mod tiling;

pub(crate) use launch::launch;
pub use memory::BlockMemory;
pub use tiling::{HopperTiling, Pairing};
