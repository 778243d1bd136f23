//! The example programs, run as a user runs them.

mod gpt;
mod tutorial;
