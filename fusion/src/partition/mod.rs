//! Which values each launch computes, and in what order the launches run.
//!
//! A value is either *inlined*, so that every kernel which needs it computes it again, or a *member* of one kernel.
//! A member joins a recent kernel that makes or reads one of its operands, or else starts one. It is stored only if
//! something outside its kernel reads it. A layer norm with its backward:
//!
//! ```text
//! value             shape   place
//! s = sum(x, 1)     [m, 1]  starts a kernel over [m, n], whose columns are axis 1
//! c = x - s / n     [m, n]  inlined: x is stored anyway, so backward computes it again
//! v = sum(c * c, 1) [m, 1]  joins: a block has the whole row, so it can read s
//! t = sum(g * c, 0) [1, n]  in backward, a total down the columns of another kernel
//! ```

mod kernel;
mod members;
mod place;

pub use kernel::{Kernel, Role, Term};
pub use place::{Partition, Piece, partition};
