//! One kernel for the work between matmuls: any element-wise expression, around reductions along rows and down
//! columns. It computes in f32 and uses no atomics, so the same [`Problem`] gives the same bits on every run.
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), and promises no stable interface of its own.
//!
//! Each module uses only those below it, and the parts in `kerf-core`.
//!
//! | Module | Job |
//! |---|---|
//! | [`reference`](mod@reference) | a problem on the host, in f64 |
//! | `row_sums` | a kernel of its own for the gradient of an embedding |
//! | `launch` | binds [`Buffers`] to a [`Plan`], and queues its kernels |
//! | `plan` | deals a problem's elements to threads |
//! | `kernel` | the kernel |
//! | `problem` | says what is computed |
//! | [`random`] | the generator behind dropout |

// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if)]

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
