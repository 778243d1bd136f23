//! The kernels. Each has its arguments, its body, and a `Spec`: all of a launch but its buffers, as plain data.

pub mod depthwise;
pub mod hopper;
mod layouts;
pub mod pack;
pub mod pointer;
pub mod quantized;
pub mod reduce;
pub mod simt;
pub mod tensor_op;
pub mod vector;
