//! Compiles the whole step of an unchanged [Burn](https://burn.dev) model to Kerf's kernels: matmuls with their
//! epilogues, norms, softmax, losses, dropout and the optimizer, with no autotuning wait.
//!
//! ```
//! use burn::{prelude::*, tensor::DeviceKind};
//!
//! burn_kerf::install()?; // before the first tensor operation
//!
//! let device = Device::wgpu(DeviceKind::DefaultDevice); // or Device::cuda(0)
//! let x = Tensor::<2>::ones([8, 16], &device);
//! let y = x.clone().matmul(x.transpose()) + 1.0;
//! assert_eq!(y.max().into_scalar::<f32>(), 17.0);
//!
//! let report = burn_kerf::report();
//! assert_eq!((report.matmuls, report.on_kerf, report.fused_ops), (1, 1, 1));
//! # Ok::<(), burn_kerf::InstallError>(())
//! ```
//!
//! # Features
//!
//! - `cuda`: Burn's CUDA device. It switches the whole application's CUDA compiler to NVRTC, which
//!   needs the CUDA toolkit at run time.
//! - `wgpu`: Burn's wgpu device.
//! - `train`: burn-train's traits for [`Jit`].
//!
//! With either device, Kerf covers every CubeCL device of the application. With neither, [`install`] returns an error.

// The derived code names this crate.
extern crate self as burn_kerf;

mod config;
#[cfg(all(any(feature = "cuda", feature = "wgpu"), not(target_family = "wasm")))]
mod cubecl_database;
#[cfg(all(any(feature = "cuda", feature = "wgpu"), not(target_family = "wasm")))]
mod cubecl_settings;
mod error;
#[cfg_attr(not(any(feature = "cuda", feature = "wgpu")), path = "no_fuser.rs")]
mod fuser;
mod generation;
mod install;
mod jit;
mod materialize;
mod optimizer;
#[cfg_attr(any(target_family = "wasm", not(any(feature = "cuda", feature = "wgpu"))), path = "no_profile.rs")]
mod profile;
mod report;
mod reporter;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
mod start;
mod timings;
#[cfg(feature = "cuda")]
mod toolkit;

pub use config::{Config, DeviceSelector, Mode};
pub use error::InstallError;
pub use generation::{KvCache, sample};
pub use install::install;
pub use jit::{Jit, Parts, Traced};
pub use kerf_compiler::program::KernelKind;
pub use kerf_derive::Traced;
pub use kerf_gemm::F32Policy;
pub use materialize::materialize;
pub use optimizer::{Optimizer, adam, adamw, sgd};
pub use report::{Change, Fallback, Kernel, Operation, Pattern, Report};
pub use reporter::{profile, report};
pub use timings::{KernelTime, Limit, Profile};
