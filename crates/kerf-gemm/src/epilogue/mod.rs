//! What happens to an accumulator on its way to memory, as users describe it.

mod builder;
mod graph;
mod presets;

pub use builder::{Builder, Expr};
pub use graph::Epilogue;
pub use presets::Activation;
