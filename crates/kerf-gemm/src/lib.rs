//! Tiled GEMM kernels with fused epilogues, for [CubeCL](https://docs.rs/cubecl).
//!
//! A [`Gemm`] describes `D = epilogue(A x B)`: batched with broadcasting, at any size and any strides.
//! Launching it picks a kernel with a cost model, so nothing is ever timed or tuned. A [`Convolution`] runs on the
//! same kernels, a [`GroupedGemm`] runs several products in one launch, and B may have a [`Quantization`].
//! Operands of FP8 may have [scales for their blocks](Gemm::with_block_scales).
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
//! CubeCL's `Client` and `Handle` are part of this API, so each release goes with one minor version of [`cubecl`].
//!
//! # Map of the crate
//!
//! Each module uses only those below it, and the parts in `kerf-gpu-core`.
//!
//! | Module | Job |
//! |---|---|
//! | `prologue` | has the kernel of a product of a few rows compute its A |
//! | `planned` | gives every plan the interface that a compiled program launches |
//! | `grouped` | shares a device and a launch among several products |
//! | `convolution` | turns a [`Convolution`] into products |
//! | `launch` | binds [`Buffers`] to a [`Plan`], and queues its kernels |
//! | `plan` | lists the ways to run a problem, and prices each |
//! | `kernel` | the kernels, each assembled from the parts below |
//! | `store` | from an accumulator, through the epilogue, to memory |
//! | `mainloop` | the loops along K |
//! | `operand` | where a main loop gets A and B from |
//! | `schedule` | which tile is next, and how K is split |
//! | `problem` | checks a [`Gemm`] and brings it to a normal form |
//! | `epilogue` | describes what is computed from the product |

// Inside `#[cube]`, these suggest methods that kernels lack, or mix compile-time and run-time conditions.
#![allow(clippy::manual_div_ceil, clippy::manual_is_multiple_of, clippy::collapsible_if)]
#![allow(clippy::single_match, clippy::unnecessary_unwrap, clippy::len_zero)]

mod bindings;
mod buffers;
mod convolution;
mod epilogue;
mod error;
mod gemm;
mod grouped;
mod kernel;
mod launch;
pub mod limits;
mod mainloop;
mod operand;
mod plan;
mod planned;
mod problem;
mod prologue;
mod quantization;
#[doc(hidden)]
pub mod reference;
mod schedule;
mod store;

pub use buffers::Buffers;
pub use convolution::{Convolution, ConvolutionPlan, Direction, Geometry};
pub use cubecl;
pub use epilogue::{Activation, Builder, Epilogue, Expr};
pub use error::{Error, Operand};
pub use gemm::Gemm;
pub use grouped::{GroupedGemm, GroupedPlan};
pub use kerf_core::{
    DType, Device, F32Policy, TensorLayout,
    expr::{Binary, Unary},
};
#[doc(hidden)]
pub use plan::{Coefficients, Shortlists, TOTALLED_ROWS};
pub use plan::{MainLoop, Plan, Split};
pub use quantization::{PackedAxis, Quantization, QuantizedType};
#[doc(hidden)]
pub use {operand::computed::Computation, prologue::ProloguePlan};
