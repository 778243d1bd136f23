//! The loops along K. Each assembles a pipeline and an accumulator from `kerf-core`, and takes its two operand
//! sources as parameters.

pub mod hopper;
pub mod simt;
pub mod tensor_op;
