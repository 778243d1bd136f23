//! Loading tiles and multiplying them. The passes are the same on each engine.

mod chunked;
mod hopper;
mod limbs;
mod multiplier;
mod tensor_op;
mod tf32;

pub use chunked::Chunked;
pub use hopper::Hopper;
pub use multiplier::{Multiplier, MultiplierExpand};
pub use tensor_op::TensorOp;
