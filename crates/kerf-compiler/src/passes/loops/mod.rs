//! Giving one GEMM to the small products that an unrolled loop repeats, as those of an LSTM's time steps.
//!
//! | File | The loop has | It gets |
//! |---|---|---|
//! | `hoist` | `x[t] @ w`, where no `x[t]` waits for another's result | `stack(x) @ w` |
//! | `sums` | `x[0] @ g[0] + x[1] @ g[1] + ...`, as a weight's gradient is | `stack(x) @ stack(g)`, summed over the stack |
//!
//! A *stack* is a `cat` along a new axis, seen with that axis first. The kernels that make its pieces write them there.

mod hoist;
mod stack;
mod sums;

pub(super) use stack::SMALL;

use crate::{ir::Graph, target::Target};

pub fn run(graph: &Graph, target: &Target) -> Graph {
    if !target.fuses {
        return graph.clone();
    }
    // The inputs' products must leave before they are summed with the state's. Their gradients can leave only after their sums.
    [hoist::run, sums::run, hoist::run]
        .into_iter()
        .fold(graph.clone(), |graph, pass| pass(&graph).unwrap_or(graph))
}
