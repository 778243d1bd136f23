//! The exercises, for you to fill in, with a file for each chapter.

// An answer uses what a blank does not.
#![allow(unused_imports, unused_variables)]

pub mod attention;
pub mod bottleneck;
pub mod burn;
pub mod coalescing;
pub mod convolution;
pub mod epilogue;
pub mod hopper;
pub mod ldmatrix;
pub mod machine;
pub mod mma;
pub mod naive;
pub mod occupancy;
pub mod parts;
pub mod persistent;
pub mod pipeline;
pub mod reductions;
pub mod scheduling;
pub mod tensor_cores;
pub mod thread;
pub mod threadblock;
pub mod vectors;
pub mod warp;
