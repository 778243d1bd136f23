//! What the example programs in `src/bin` and their tests share.
//!
//! | Program | Shows |
//! |---|---|
//! | `gpt` | training with burn-train, on one device or several |
//! | `search` | an app that takes its backend, device and type from flags or a settings file |
//! | `serve` | a Kerf device behind burn-remote |
//! | `tutorial` | the kernels of the book's tutorial |

pub mod choices;
pub mod encoder;
