//! Tiled GEMM kernels with fused epilogues, for [CubeCL](https://docs.rs/cubecl).
//!
//! A [`Gemm`] describes `D = epilogue(A x B)`: batched with broadcasting, at any size and any strides.
//! Launching it picks a kernel with a cost model, so nothing is ever timed or tuned.
//!
//! ```
//! use cubecl::prelude::*;
//! use kerf_gemm::{Activation, Buffers, DType, Epilogue, Gemm, TensorLayout};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = cubecl::Device::wgpu(Default::default())?.client();
//! let upload = |values: &[f32]| client.create_from_slice(f32::as_bytes(values));
//! let (a, b, bias) = (upload(&[1., 2., 3., 4.]), upload(&[1., 0., 0., -1.]), upload(&[10., 3.]));
//! let d = client.empty(4 * size_of::<f32>());
//!
//! let matrix = TensorLayout::new(DType::F32, &[2, 2]);
//! Gemm::new(matrix.clone(), matrix.clone(), [matrix])
//!     .with_epilogue(Epilogue::bias(Activation::Relu), [TensorLayout::new(DType::F32, &[2])])
//!     .launch(&client, &Buffers::new(&a, &b, &[&d]).with_inputs(&[&bias]))?;
//!
//! assert_eq!(f32::from_bytes(&client.read_one(d)?), [11., 1., 13., 0.]);
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! - `cuda`: the CUDA runtime, compiling through NVRTC. Tensor cores need it.
//! - `wgpu`: the wgpu runtime.
//!
//! # Map of the crate
//!
//! | Module | Job |
//! |---|---|
//! | `problem` | checks a [`Gemm`] and brings it to a normal form |
//! | `plan` | lists the ways to run it, and prices each |
//! | `launch` | turns a [`Plan`] and [`Buffers`] into kernel launches |
//! | `kernel` | one file for each kernel, assembled from the parts below |
//! | `schedule` | which tile is next, and how K is split |
//! | `threadblock`, `warpgroup`, `warp`, `thread` | the main loops, level by level |
//! | `epilogue` | the expression graph, and the ways from registers to memory |
//! | `ptx` | all inline PTX |

// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if)]
#![allow(clippy::single_match, clippy::unnecessary_unwrap)]

#[doc(hidden)]
pub mod compiles;
mod device;
mod dtype;
mod epilogue;
mod error;
mod gemm;
mod kernel;
mod launch;
mod plan;
mod problem;
mod ptx;
#[doc(hidden)]
pub mod reference;
mod schedule;
mod tensor;
mod thread;
mod threadblock;
mod warp;
mod warpgroup;

pub use device::Device;
pub use dtype::{DType, F32Policy};
pub use epilogue::{Activation, Binary, Builder, Epilogue, Expr, Unary};
pub use error::{Error, Operand};
pub use gemm::Gemm;
pub use launch::Buffers;
pub use plan::{MainLoop, Plan, Split};
pub use tensor::TensorLayout;

/// The largest problem that a [`Gemm`] accepts. Past any of these it is refused at once.
pub mod limits {
    /// Axes of a tensor.
    pub const RANK: usize = 16;
    /// The length of one axis, and the number of matrices in a batch.
    pub const EXTENT: usize = (1 << 31) - 1024;
    /// Operations and leaves of an epilogue.
    pub const NODES: usize = 192;
    /// Tensors that an epilogue reads.
    pub const INPUTS: usize = 8;
    /// Tensors that an epilogue writes.
    pub const OUTPUTS: usize = 8;
    /// Scalars of an epilogue.
    pub const SCALARS: usize = 64;
}
