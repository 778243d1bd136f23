//! The kernel. It makes a *pass* along each row for each reduction that another waits for, and a last one that writes
//! the outputs. Totals down columns gather in registers until the end of a slab.

mod body;
pub mod code;
pub mod counter;
mod reduce;
pub mod row_sums;
pub mod tensor;
pub mod walk;

pub use body::{ArgumentsLaunch, SlotsLaunch, kernel};
