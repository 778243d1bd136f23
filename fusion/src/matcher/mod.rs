//! From a window of operations to a claim: which of them each matmul absorbs, and in what order all run.

mod claim;
mod flow;
mod grow;
#[cfg(test)]
mod tests;

pub use claim::{Step, StepKind, claim};
pub use grow::{Fused, Limits, PATIENCE, Stored, Term};
