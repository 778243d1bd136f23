//! End-to-end tests, as one binary. They use CUDA where there is an NVIDIA GPU, and wgpu elsewhere.
//!
//! | File | Tests |
//! |---|---|
//! | `patterns` | that each promised fusion is one launch, with the right values |
//! | `graphs` | seeded random programs around matmuls, forward and backward |
//! | `faults` | the kinds of fault that users of other GEMMs have reported |
//! | `neighbours` | Burn's own operations in a window with a matmul |
//! | `extremes` | each operation of an epilogue against Burn's, at NaN, infinities, zeros and underflow |
//! | `failures` | that a failure, such as a batch that does not fit, spoils only what depends on it |
//! | `training` | whole models, threads, checkpointing and graph capture |
//! | `segments` | long programs with unrelated operations among them |
//! | `memory` | that epilogues do not raise a backward pass's peak |
//! | `settings` | `install`, `Config` and the environment, each in a process of its own |
//! | `start` | the caches, and the application's own settings for CubeCL |
//! | `refusals` | that `kerf-gemm`'s safe API cannot leave a buffer |

#![cfg(test)]

mod extremes;
mod failures;
mod faults;
mod graphs;
mod harness;
mod memory;
mod neighbours;
mod patterns;
mod process;
mod refusals;
mod segments;
mod settings;
mod start;
mod training;
