//! The kinds of kernel, one to a file. Each has `accepts`, which says why it refuses some work, and `lower`, which describes it to the kernel's crate.
//!
//! The kernel crates check their own limits. A file here adds only the rules about what is worth fusing.

pub(crate) mod attention;
pub mod convolution;
mod cost;
pub(crate) mod epilogue;
pub(crate) mod expression;
pub mod gemm;
mod launch;
mod prefaced;
mod refusal;
pub(crate) mod rows;
pub(crate) mod scatter;
mod tensor;
mod totalled;

pub use cost::Cost;
pub use launch::{Launch, Problem};
pub use refusal::Refusal;
