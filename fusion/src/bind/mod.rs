//! From one step of a claim, with this call's sizes, strides, scalars and handles, to a launch.

mod epilogue;
mod forecast;
mod gemm;
mod launch;
mod row_sum;
pub mod strides;
pub mod tensors;

pub use forecast::compile_ahead;
pub use gemm::launch_gemm;
pub use launch::Stop;
pub use row_sum::sum_rows;
