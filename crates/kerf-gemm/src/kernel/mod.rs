//! The kernels. Each has its arguments, its body, and a function `launch`.

pub mod depthwise;
pub mod fill;
pub mod halo;
pub mod hopper;
mod layouts;
pub mod mixed_input;
pub mod pack;
mod pointer;
pub mod quantized;
pub mod reduce;
pub mod roles;
pub mod simt;
pub mod tensor_op;
pub mod vector;
