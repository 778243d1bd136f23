//! The loops along K. Each of the tiled ones assembles a pipeline and an accumulator from `kerf-gpu-core`, and takes its
//! two operand sources as parameters.

pub mod hopper;
pub mod mixed_input;
pub mod quantized;
pub mod simt;
pub mod tensor_op;
pub mod vector;
