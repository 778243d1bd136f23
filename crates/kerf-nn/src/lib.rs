//! Kernels for the work between matmuls: fused [`attention`], and any element-wise expression around reductions along
//! rows and down columns, scatters and scans. No order of threads changes a result, so a problem gives the same bits on every run.
//!
//! Only [`attention`] and [`Error`] are public. The rest is the inside of [`burn-kerf`](https://docs.rs/burn-kerf).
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
//! | `sort`, `scatter`, `scan` | each a problem with kernels of its own |
//! | `launch` | binds buffers to a plan, and queues its kernels |
//! | `reference` | a problem on the host, in f64 |
//! | `plan` | maps a problem's elements to threads |
//! | `kernel` | the kernels |
//! | `problem` | says what is computed |
//! | `tensor` | says where elements lie |
//! | `random` | the generator behind dropout |

// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if, clippy::len_zero)]

pub mod attention;
mod error;
mod kernel;
mod launch;
mod plan;
mod problem;
#[doc(hidden)]
pub mod random;
#[doc(hidden)]
pub mod reference;
mod scan;
mod scatter;
mod sort;
mod tensor;
#[cfg(test)]
mod tests;

pub use error::Error;
#[doc(hidden)]
pub use {
    launch::{Identity, Slots},
    plan::{Plan, holds_rows, max_tensors, suits_whole_rows},
    problem::{Problem, Reduction, Target, limits},
    scan::Scan,
    scatter::Scatter,
    sort::Sort,
    tensor::Tensor,
};
