//! The parts, outside a GEMM: attention is assembled from them on both kinds of tensor core.

#![cfg(all(feature = "cuda", feature = "wgpu"))]
#![allow(missing_docs, clippy::manual_div_ceil, clippy::collapsible_if)]

mod attention;
mod compiling;
mod mma;
mod softmax;
mod wgmma;
