//! Rewrites of what kernels cannot compute as it is written.
//!
//! CubeCL and Vulkan drivers simplify `x - x`, `x / x`, `x == x` and `0 * x` as if no number were infinite or NaN. So none
//! of those forms reaches a kernel.

use crate::{
    ir::{Builder, Graph, Op, Scalar, View, rewrite},
    target::Target,
};
use index_vec::IndexVec;
use kerf_core::expr::{Binary, Node, Unary};

pub fn run(graph: &Graph, _: &Target) -> Graph {
    // A literal is computed from constants alone, so a driver knows its value.
    let mut is_literal = IndexVec::new();
    for value in &graph.values {
        is_literal
            .push(matches!(value.op, Op::Apply(_)) && value.operands.iter().all(|x| is_literal[x.value]));
    }
    rewrite(graph, |rewriter, value| {
        let (mut operands, builder) = (rewriter.operands(value), &mut rewriter.new);
        let is_known = |side: usize| {
            is_literal[value.operands[side].value] && !builder.is_constant(&operands[side], 1.0)
        };
        let hidden_side = match (&value.op, &operands[..]) {
            (_, [x, ..]) if builder.graph[x].is_integer() => None,
            (Op::Apply(Node::Binary(Binary::Sub, ..)), [x]) => {
                let zero = builder.scalar(Scalar::Known(0.0), &x.shape);
                let signed_zero = builder.binary(Binary::Mul, x, &zero);
                return builder.binary(Binary::Add, &signed_zero, &zero);
            }
            (Op::Apply(Node::Binary(Binary::Div, ..)), [x]) => {
                let divisor = hidden(builder, x);
                return builder.binary(Binary::Div, x, &divisor);
            }
            (Op::Apply(Node::Binary(Binary::Equal | Binary::LessOrEqual, ..)), [x]) => {
                let is_nan = builder.unary(Unary::IsNan, x);
                return builder.not(&is_nan);
            }
            (Op::Apply(Node::Binary(Binary::Mul | Binary::Div, ..)), [_, _]) if is_known(0) => Some(0),
            (Op::Apply(Node::Binary(Binary::Mul, ..)), [_, _]) if is_known(1) => Some(1),
            _ => None,
        };
        if let Some(side) = hidden_side {
            operands[side] = hidden(builder, &operands[side]);
        }
        rewriter.rebuild(value, operands)
    })
}

/// The numbers of `x`, which no compiler can know to be the same.
fn hidden(builder: &mut Builder, x: &View) -> View {
    let one = builder.scalar(Scalar::Known(1.0), &x.shape);
    builder.select(&one, x, &one)
}
