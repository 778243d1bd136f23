//! A compiled graph as plain data: the steps in order, their plans, and where each buffer's memory comes from.

mod counters;
mod print;
mod steps;

pub use counters::{Count, Counters, KernelKind, Topic};
pub use steps::{Allocation, Buffer, BufferId, Handed, Output, Program, Step, Work};
