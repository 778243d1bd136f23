//! Finding attention by its data flow.
//!
//! A matmul of softmax weights becomes a result of the forward kernel. A matmul that is provably a gradient of such a
//! matmul becomes a result of the backward kernel. Nothing is removed: the scores and weights stay in the graph, and are
//! dead unless something else reads them. So whatever is not found costs only time and memory.
//!
//! | File | Job |
//! |---|---|
//! | `finder` | tries each matmul, and remembers what it has found |
//! | `backward`, `polynomial` | proves by algebra that a value is the scores' gradient |
//! | `forward` | reads weights as a softmax of scaled, capped, masked and biased products |
//! | `reader` | reads values as formulas |

mod backward;
mod finder;
mod forward;
mod polynomial;
mod reader;

pub use finder::run;
