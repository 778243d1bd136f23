//! Element-wise expressions, such as a GEMM's epilogue.

mod evaluate;
mod graph;
mod host;
mod round;

pub use evaluate::{Evaluator, EvaluatorExpand, EvaluatorLaunch, constant};
pub use graph::{Binary, Graph, Node, Unary};
pub use host::Bounded;
