//! The passes. Each has a function `run`, and `lib.rs` lists them in order.

pub mod attention;
pub mod batch_sums;
pub mod cats;
pub mod causal;
pub mod channels;
pub mod factor;
pub mod fuse;
pub mod group;
mod inline;
pub mod layout;
pub mod legalize;
pub mod loops;
pub mod lower;
pub mod means;
pub mod memory;
pub mod mixed;
mod names;
pub mod order;
pub mod prologues;
pub mod relu;
mod share;
pub mod simplify;
pub mod totals;
