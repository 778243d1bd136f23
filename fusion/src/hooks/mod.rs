//! What Burn calls.
//!
//! | File | Job |
//! |---|---|
//! | `register` | adds Kerf to Burn's fusers |
//! | `replay` | traces a function, and replays it |
//! | `fuser`, `search` | answers Burn's search, so that Kerf gets whole windows |
//! | `builtins` | keeps Burn's own fusers away from what Kerf compiles |
//! | `optimization` | a window as Burn keeps and runs it |
//! | `observer` | sees what Burn records |
//! | `state` | all that Kerf remembers of a device |
//! | `streams`, `unclaimed` | follow each thread's stream, and the products that Burn runs without Kerf |

mod builtins;
mod fuser;
mod observer;
mod optimization;
mod register;
mod replay;
mod search;
mod state;
mod streams;
mod unclaimed;

pub use register::{RegistryError, compiles, register};
pub use replay::{Primitive, Tracing, can_trace, replay, replays};
