//! Where a main loop gets A and B from. `source` says what each loop asks of an operand, and each other file is one
//! kind of operand.

pub mod block_scales;
pub mod computed;
pub mod fp8;
pub mod matrix;
pub mod patches;
pub mod quantized;
pub mod source;
