//! The model against Hugging Face's, and the program as a user runs it.

mod hub;
mod logits;
mod program;
