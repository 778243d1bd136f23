//! What happens to an accumulator on its way to memory.
//!
//! | File | Job |
//! |---|---|
//! | `graph`, `builder`, `presets` | describe the computation |
//! | `host` | interprets it, as the reference |
//! | `evaluate` | computes it in a kernel, for every main loop |
//! | `direct` | reads and writes its tensors straight from registers |
//! | `staged` | reads and writes them through shared memory and TMA, on Hopper |

mod builder;
pub(crate) mod direct;
pub(crate) mod evaluate;
mod graph;
mod host;
mod presets;
pub(crate) mod staged;

pub use builder::{Builder, Expr};
pub use graph::{Binary, Epilogue, Unary};
pub use presets::Activation;
