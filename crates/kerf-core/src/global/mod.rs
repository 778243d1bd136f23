//! Tensors in global memory, as kernel arguments.

mod batch;
mod im2col;
mod io;
mod matrices;
mod pointer;
mod tensor_map;

pub use batch::{MatrixBatch, Slabs};
pub use im2col::{Im2col, Im2colAxis};
pub use matrices::{Matrices, WIDEST_ACCESS};
pub use pointer::{Buffer, BufferExpand, BufferLaunch, Global, GlobalExpand, GlobalLaunch, alignment};
pub use tensor_map::{Mapped, MappedExpand, MappedLaunch, MappedSpec};
