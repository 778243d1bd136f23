//! Compiling kernels.

pub mod statistics;
