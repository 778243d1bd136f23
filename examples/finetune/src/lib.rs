//! GPT-2 in ordinary Burn, with the names and the weights of Hugging Face's.

mod model;
mod sizes;

pub use model::{Cache, Gpt2, projections};
pub use sizes::Sizes;
