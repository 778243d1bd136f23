//! From a plan and the caller's buffers to kernel launches.

mod cache;
mod run;
