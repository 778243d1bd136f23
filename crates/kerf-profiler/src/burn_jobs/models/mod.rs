//! Whole models in ordinary Burn, with random weights.

mod convnext;
mod data;
mod gnn;
mod gpt;
mod llama;
mod mobile;
mod moe;
mod nano;
mod options;
mod ppo;
mod resnet;
mod seq2seq;
mod spec;
mod step;
mod swin;
mod t5;
mod training;
mod unet;
pub mod varlen;
mod vit;
mod whisper;
mod yolo;

pub use options::Additions;
pub use spec::Spec;
pub use step::step;
