//! Kernels for the work between matmuls: fused [`attention`], and any element-wise expression around reductions along
//! rows and down columns. They compute in f32 and use no atomics, so a problem gives the same bits on every run.
//!
//! Only [`attention`] and [`Error`] are stable. The rest is the inside of [`burn-kerf`](https://docs.rs/burn-kerf).
//!
//! # Features
//!
//! - `cuda`: the CUDA runtime, compiling through NVRTC. Tensor cores need it.
//! - `wgpu`: the wgpu runtime.
//!
//! # Map of the crate
//!
//! Each module uses only those below it, and the parts in `kerf-gpu-core`.
//!
//! | Module | Job |
//! |---|---|
//! | [`attention`] | has a problem, a plan, kernels and a reference of its own |
//! | [`reference`](mod@reference) | a problem on the host, in f64 |
//! | `row_sums` | a kernel of its own for the gradient of an embedding |
//! | `launch` | binds [`Buffers`] to a [`Plan`], and queues its kernels |
//! | `plan` | deals a problem's elements to threads |
//! | `kernel` | the kernel |
//! | `problem` | says what is computed |
//! | [`random`] | the generator behind dropout |

// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if, clippy::len_zero)]

pub mod attention;
mod error;
mod kernel;
mod launch;
mod plan;
mod problem;
pub mod random;
pub mod reference;
mod row_sums;
#[cfg(test)]
mod tests;

pub use error::Error;
pub use launch::{Buffers, Identity, Launch};
pub use plan::{Plan, holds_rows, max_tensors, suits_whole_rows};
pub use problem::{Problem, Reduction, Target, Tensor, limits};
pub use row_sums::RowSums;
