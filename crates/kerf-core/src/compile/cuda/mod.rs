//! Compiling for NVIDIA GPUs, ahead of CubeCL.
//!
//! | File | Job |
//! |---|---|
//! | `loader` | gets kernels onto the device |
//! | `handoff` | gives cubins to CubeCL |
//! | `pool` | makes them, on several threads |
//! | `cache` | keeps them on disk |
//! | `nvrtc` | from CUDA C++ to a cubin |
//! | `source` | from a kernel to CUDA C++ |

mod cache;
pub mod handoff;
pub(super) mod loader;
pub mod nvrtc;
pub(crate) mod pool;
pub mod source;
