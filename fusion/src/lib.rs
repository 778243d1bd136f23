//! The compiler from Burn's operation stream to Kerf's kernels.
//!
//! This crate is the inside of [`burn-kerf`](https://docs.rs/burn-kerf), which is what applications use.
//! It promises no stable interface of its own.
//!
//! A module imports only from those below it.
//!
//! | Module | Job |
//! |---|---|
//! | `register` | adds Kerf to Burn's fusers |
//! | `fuser`, `search` | answers Burn's search, so that Kerf gets whole windows |
//! | `builtins` | keeps Burn's own fusers away from what Kerf compiles |
//! | `run` | keeps a window's programs, and runs the one for a call's sizes |
//! | `cleanup` | gives back the memory that only a first step needs |
//! | `window`, `variants`, `repeats` | says where a window ends |
//! | `bind` | runs a program with one call's handles and scalars |
//! | `watcher` | sees what Burn records, and what it runs without Kerf |
//! | `streams` | follows each thread's stream, and empties those of threads that have ended |
//! | `recovery` | keeps the weights and the optimizer's state when a step fails |
//! | `failure` | keeps a failure to the tensors that depend on it |
//! | `program` | the steps in order, and when each buffer is freed |
//! | `partition` | says which values each kernel computes |
//! | `graph` | a window as Kerf's own values, with views as strides |
//! | `claim` | a window's operations, and what differs from call to call |
//! | `backlog` | starts the device's thread on the launches that wait for it |
//! | `ledger` | counts what ran where |
//! | `coverage` | says what Kerf takes on a device |
//! | `tensor` | gives Burn's handles to Burn's kernels |
//! | `quantized` | describes the quantized matrices that a GEMM can read |
//! | `operation` | says what each of Burn's operations means to Kerf |
//! | `strides` | follows strides through views |
//! | `reason`, `settings` | why something runs on slower kernels, and what the application chose |

mod backlog;
mod bind;
mod builtins;
mod claim;
mod cleanup;
mod coverage;
mod failure;
mod fuser;
mod graph;
mod ledger;
mod operation;
mod partition;
mod program;
mod quantized;
mod reason;
mod recovery;
mod register;
mod repeats;
mod run;
mod search;
mod settings;
#[cfg(test)]
mod stream;
mod streams;
mod strides;
mod tensor;
mod variants;
mod watcher;
mod window;

#[doc(hidden)]
pub use ledger::{Fallback, Kind, Ledger, Tally, ledger};
#[doc(hidden)]
pub use operation::ADAMW;
#[doc(hidden)]
pub use register::{RegistryError, compiles, register};
#[doc(hidden)]
pub use settings::{Checks, Settings, interpret_kernels, simulate};
