//! Whole models in ordinary Burn, with random weights.

mod gpt;
mod llama;
mod mobile;
mod nano;
mod resnet;
mod seq2seq;
mod spec;
mod step;
mod unet;
mod vit;

pub use spec::Spec;
pub use step::{Additions, step};
