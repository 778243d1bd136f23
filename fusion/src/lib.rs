//! From Burn's operation stream to GEMMs with epilogues.
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), which is what applications use.
//! It promises no stable interface of its own.
//!
//! | Module | Job |
//! |---|---|
//! | `operation` | says what each of Burn's operations means to Kerf |
//! | `window` | collects operations while a matmul could still absorb more |
//! | `matcher` | a pure function from those operations to a claim |
//! | `bind` | turns one GEMM of a claim, with this call's tensors, into a launch |
//! | `built_in` | runs the rest of a claim through Burn's own fusers |
//! | `run` | goes through a claim's steps, and falls back when one is refused |
//! | `ledger` | counts what ran where |

mod bind;
mod built_in;
mod ledger;
mod matcher;
mod operation;
mod run;
mod settings;
mod window;

#[doc(hidden)]
pub use ledger::{Fallback, Ledger, ledger};
#[doc(hidden)]
pub use settings::{Checks, Settings};
#[doc(hidden)]
pub use window::{RegistryError, register};
