//! A compiled graph as plain data: the steps in order, their launches, and where each buffer's memory comes from.

mod allocations;
mod counters;
mod print;
mod steps;

pub use allocations::Allocation;
pub(crate) use allocations::SMALL;
pub use counters::{Count, Counters, KernelKind, Topic};
pub use steps::{Buffer, BufferId, Handed, Output, Program, Step, Work};
