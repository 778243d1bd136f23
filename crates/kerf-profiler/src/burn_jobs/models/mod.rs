//! Whole models in ordinary Burn, with random weights. `scripts/pytorch_models.py` has their twins.

mod gpt;
mod llama;
mod resnet;
mod spec;
mod step;

pub use spec::Spec;
pub use step::{Additions, step};
