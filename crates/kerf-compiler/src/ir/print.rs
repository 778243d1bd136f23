//! A graph as text, with a line for each value that is needed.
//!
//! A view that is not all of its value is `v2[shape : strides + offset]`. A layout that is not row-major follows the shape
//! in the same way.

use super::{
    graph::{Accuracy, Graph, Value},
    op::{Op, Product, Scalar},
    strides::Map,
    view::View,
};
use kerf_core::expr::Node;
use kerf_size::{Size, Sizes};
use std::fmt;

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.at(Sizes::HINTS).print(f)
    }
}

impl Graph {
    fn print(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let is_needed = self.needed();
        for (id, value) in self.values.iter_enumerated().filter(|(id, _)| is_needed[*id]) {
            let operands = match value.op {
                Op::Apply(node) => node.operands().map(|place| self.text(&value.operands[place])).collect(),
                _ => Vec::from_iter(value.operands.iter().map(|operand| self.text(operand))),
            };
            write!(f, "{id} = {}({})", name(&value.op), operands.join(", "))?;
            if !matches!(
                value.op,
                Op::Output { .. } | Op::External(_) | Op::Attention(_) | Op::Remember | Op::Recall
            ) {
                let layout = Some(&value.layout).filter(|&layout| *layout != Map::dense(&value.shape));
                write!(f, ": {}{}", value.dtype, axes(&value.shape, layout))?;
            }
            writeln!(f, "{}", marks(value))?;
        }
        self.guards
            .iter()
            .try_for_each(|(place, &bits)| writeln!(f, "if s{place} == {}", f32::from_bits(bits)))
    }

    fn text(&self, view: &View) -> String {
        let is_whole = *view == self.whole(view.value) || self[view].shape.is_empty();
        format!("{}{}", view.value, if is_whole { String::new() } else { axes(&view.shape, Some(&view.map)) })
    }
}

fn axes(shape: &[Size], map: Option<&Map>) -> String {
    let list = |numbers: &[Size]| Vec::from_iter(numbers.iter().map(Size::to_string)).join(", ");
    match map {
        None => format!("[{}]", list(shape)),
        Some(Map { strides, offset }) if *offset == 0 => format!("[{} : {}]", list(shape), list(strides)),
        Some(Map { strides, offset }) => format!("[{} : {} + {offset}]", list(shape), list(strides)),
    }
}

fn marks(value: &Value) -> String {
    let marks = [
        (value.is_kept, " kept"),
        (value.is_pinned, " pinned"),
        (value.accuracy == Accuracy::Approximate, " approximate"),
        (value.accuracy == Accuracy::Snapped, " snapped"),
    ];
    marks.into_iter().filter(|(applies, _)| *applies).map(|(_, mark)| mark).collect()
}

fn name(op: &Op) -> String {
    let name = match op {
        Op::Input(_) => "input",
        Op::Output { .. } => "output",
        Op::External(external) => return format!("external {}", external.name),
        Op::Attention(attention) if attention.is_backward => "attention backward",
        Op::Attention(_) => "attention",
        Op::Result { number, .. } => &format!("result {number}"),
        Op::Scalar(Scalar::Given { place, .. }) => &format!("scalar s{place}"),
        Op::Scalar(Scalar::Known(number)) => &format!("scalar {number}"),
        Op::Scalar(Scalar::GivenInteger { place }) => &format!("scalar s{place}"),
        Op::Scalar(Scalar::Integer(number)) => &format!("scalar {number}"),
        Op::Scalar(Scalar::Size(size) | Scalar::Count(size)) => &format!("scalar {size}"),
        Op::Apply(Node::Integer(_, number)) => &format!("constant {number}"),
        Op::Apply(Node::Integral(function, ..)) => &format!("{function:?}"),
        Op::Apply(Node::Convert(..)) => "convert",
        Op::Apply(Node::Rank(_)) => "rank",
        Op::Apply(Node::Constant(bits)) => &format!("constant {}", f32::from_bits(*bits)),
        Op::Apply(Node::Unary(function, _)) => &format!("{function:?}"),
        Op::Apply(Node::Binary(function, ..)) => &format!("{function:?}"),
        Op::Apply(Node::Round(..)) => "round",
        Op::Apply(_) => "select",
        Op::Reduce(reduction) => &format!("reduce {reduction:?}"),
        Op::Load { fill: 0 } => "load",
        Op::Load { fill } => &format!("load or {}", f32::from_bits(*fill)),
        Op::Sort { limit } => &format!("sort below {limit}"),
        Op::Scatter(Some(reduction)) => &format!("scatter {reduction:?}"),
        Op::Scatter(None) => "scatter last",
        Op::Scan(reduction) => &format!("scan {reduction:?}"),
        Op::Cat { axis } => &format!("cat along {axis}"),
        Op::Assign(_) => "assign",
        Op::Join { .. } => "join",
        Op::Part { .. } => "part",
        Op::Take { .. } => "take",
        Op::Product { kind: Product::Matmul, .. } => "matmul",
        Op::Product { kind: Product::Quantized(_), .. } => "quantized matmul",
        Op::Product { kind: Product::Convolution(geometry), .. } => {
            &format!("convolution {}", geometry.direction)
        }
        Op::Conform | Op::Remember | Op::Recall | Op::Position | Op::Random | Op::Copy => &format!("{op:?}"),
    };
    name.to_lowercase()
}
