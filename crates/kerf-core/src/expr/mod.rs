//! Element-wise expressions, such as a GEMM's epilogue.

mod evaluate;
mod expected;
mod graph;
mod host;
mod integer;
mod number;
mod round;

pub use evaluate::{Evaluator, EvaluatorExpand, EvaluatorLaunch, constant};
pub use expected::Expected;
pub use graph::{Binary, Graph, Integral, Node, Unary};
pub use host::Bounded;
pub use integer::{integer_binary, integer_constant};
pub use number::{Number, NumberExpand, numbers, vector};
