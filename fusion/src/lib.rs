//! From Burn's operation stream to GEMMs with epilogues.
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), which is what applications use.
//! It promises no stable interface of its own.
//!
//! A module imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `register` | adds Kerf to Burn's fusers |
//! | `fuser` | answers Burn's search, so that Kerf gets whole windows |
//! | `window` | collects operations while a matmul could still absorb more |
//! | `run` | goes through a claim's steps, and falls back when one is refused |
//! | `built_in` | runs the rest of a claim through Burn's own fusers |
//! | `bind` | turns one GEMM of a claim, with this call's tensors, into a launch |
//! | `failure` | keeps a failure to the tensors that depend on it |
//! | `matcher` | a pure function from a window's operations to a claim |
//! | `watcher` | sees what Burn records, and what it runs without Kerf |
//! | `ledger` | counts what ran where |
//! | `coverage` | says which matmuls Kerf takes on a device |
//! | `operation` | says what each of Burn's operations means to Kerf |
//! | `reason`, `settings` | why Burn runs something, and what the application chose |

mod bind;
mod built_in;
mod coverage;
mod failure;
mod fuser;
mod ledger;
mod matcher;
mod operation;
mod reason;
mod register;
mod run;
mod settings;
#[cfg(test)]
mod stream;
mod watcher;
mod window;

#[doc(hidden)]
pub use ledger::{Fallback, Ledger, ledger};
#[doc(hidden)]
pub use register::{RegistryError, register};
#[doc(hidden)]
pub use settings::{Checks, Settings};
