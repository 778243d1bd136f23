//! From a plan and the caller's buffers to kernel launches.

mod cache;
mod run;

pub(crate) use cache::first_that_compiles;
pub(crate) use run::checked;
