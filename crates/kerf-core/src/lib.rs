//! What Kerf's kernels are made of. A kernel takes the parts that it needs and owns its loop.
//!
//! This crate is the inside of [`kerf-gemm`](https://docs.rs/kerf-gemm). Only the types that it re-exports are stable.
//!
//! Each module uses only those below it in this table.
//!
//! | Module | Job |
//! |---|---|
//! | [`launch`] | hands a kernel and its arguments to CubeCL |
//! | [`compile`] | turns kernels into code on the device |
//! | [`expr`] | element-wise expressions: the graph, its kernel code and its reference |
//! | [`pipeline`] | rings of stages in shared memory, filled through registers, by `cp.async` or by TMA |
//! | [`warpgroup`], [`warp`], [`thread`] | accumulators, and one multiplication into them |
//! | [`shared`] | the owner of shared memory and named barriers; how a tile lies in a stage |
//! | [`global`] | tensors in global memory, as kernel arguments |
//! | [`arch`] | all inline PTX, and the number formats of tensor cores |
//! | [`host`] | elements as f64, for references |

// `#[cube]` generates public companions that cannot be documented.
#![allow(missing_docs)]
// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if)]
#![allow(clippy::new_without_default)]

pub mod arch;
pub mod compile;
mod device;
mod dtype;
pub mod expr;
mod f32_policy;
pub mod global;
pub mod host;
pub mod launch;
mod operand;
pub mod pipeline;
pub mod shared;
mod tensor;
pub mod thread;
pub mod warp;
pub mod warpgroup;

pub use device::Device;
pub use dtype::DType;
pub use f32_policy::F32Policy;
pub use operand::{Major, Side};
pub use tensor::{Dims, TensorLayout};
