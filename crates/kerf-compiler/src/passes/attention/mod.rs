//! Finding attention by its data flow.
//!
//! A matmul of softmax weights becomes a result of the forward kernel. A matmul that is provably a gradient of such a
//! matmul becomes a result of the backward kernel. Nothing is removed: the scores and weights stay in the graph, and are
//! dead unless something else reads them. So whatever is not found costs only time and memory.
//!
//! | File | Job |
//! |---|---|
//! | `finder`, `found` | tries each matmul and each sum, and remembers what it has found |
//! | `call` | makes the kernels' operands |
//! | `backward`, `polynomial` | proves by algebra that a value is the gradient of the products or of the bias |
//! | `forward`, `scores` | reads weights as a softmax of scaled, capped, masked and biased products |
//! | `reader` | reads values as formulas |

mod backward;
mod call;
mod finder;
mod forward;
mod found;
mod polynomial;
mod reader;
mod scores;

pub use finder::run;
