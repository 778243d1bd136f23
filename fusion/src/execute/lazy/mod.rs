//! Lazy tensors: results that have no memory, because a later window can compute them again.
//!
//! A read, or a parameter's first use, ends a window in the middle of a step. Burn then wants every tensor that autodiff has
//! saved, such as attention's weights. Kerf stores only what a whole step would have stored, the *anchors*. Each other result
//! gets a *recipe*: the operations that make it from anchors. A window that reads it starts with those, and fuses them.
//!
//! ```text
//! forward, ended by a read       stored      backward
//! c = x - mean(x)                c           n = c / s        from the recipe
//! s = sqrt(mean(c * c))          s           dw = sum(g * n)
//! n = c / s                      lazy
//! y = n * w                      y
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `variant` | the operations that a call runs: recipes, the window's own, and notes |
//! | `resumption` | the recipes of a call's lazy inputs, in the window's ids |
//! | `table` | a device's lazy tensors, each with its anchors |
//! | `choice` | which results are lazy, and their recipes |
//! | `scores` | which tensors come of attention's scores |

mod choice;
mod resumption;
mod scores;
mod table;
mod variant;

pub use choice::Conditions;
pub use resumption::Resumption;
pub use table::{Lazies, Lazy};
pub use variant::Variant;
