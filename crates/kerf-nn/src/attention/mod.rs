//! Attention that never stores its scores, forward and backward. It gives the same bits on every run.
//!
//! ```
//! use cubecl::prelude::*;
//! use kerf_nn::attention::{Attention, DType, Device, TensorLayout};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let client = cubecl::Device::wgpu(Default::default())?.client();
//! let upload = |values: &[f32]| client.create_from_slice(f32::as_bytes(values));
//! let (query, key, value) = (upload(&[0., 0.]), upload(&[5., 7.]), upload(&[2., 4.]));
//!
//! // One head, with two tokens of one element each.
//! let layout = || TensorLayout::new(DType::F32, &[1, 1, 2, 1]);
//! let attention = Attention::new(layout(), layout(), layout(), layout()).causal();
//! let output = client.empty(layout().buffer_bytes());
//! let statistics = client.empty(attention.statistics().buffer_bytes());
//! attention.plan(&Device::of(&client))?.launch(&client, &[&query, &key, &value], &[&output, &statistics])?;
//!
//! assert_eq!(f32::from_bytes(&client.read_one(output)?), [2., 3.]);
//! # Ok(()) }
//! ```

mod check;
mod kernel;
mod launch;
mod plan;
mod problem;
#[doc(hidden)]
pub mod reference;
#[cfg(test)]
mod tests;
mod tiling;

pub use kerf_core::{DType, Device, F32Policy, TensorLayout};
pub use kernel::code::Engine;
pub use plan::Plan;
pub use problem::{Attention, MAX_HEAD_SIZE, Softmax};
