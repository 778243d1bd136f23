//! The epilogue as data.

use crate::DType;
use std::sync::Arc;

/// An expression graph over the accumulator, scalars and tensors, with one or more stored results.
///
/// It computes in f32. Conditions are numbers: a comparison gives 1 or 0, and anything but zero is true.
/// The graph is part of the kernel, while sizes, strides and the values of scalars are its arguments.
///
/// Where every float output has 16 bits, an NVIDIA GPU uses its approximate `exp`, `log`, `tanh`, `erf`,
/// square root and division, which err by less than the rounding to f16.
/// [`Builder::keep_full_precision`](crate::Builder::keep_full_precision) forbids that.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Epilogue(pub(super) Arc<Graph>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Graph {
    /// Each node refers only to earlier ones.
    pub nodes: Vec<Node>,
    pub stores: Vec<usize>,
    pub inputs: usize,
    pub scalars: usize,
    pub full_precision: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Node {
    Accumulator,
    Input(usize),
    Scalar(usize),
    /// The bits of an f32.
    Constant(u32),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    Select(usize, usize, usize),
    Round(DType, usize),
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Unary {
    Neg,
    Abs,
    Exp,
    /// The natural logarithm.
    Log,
    /// `log(1 + x)`.
    Log1p,
    Tanh,
    Erf,
    Sqrt,
    Sin,
    Cos,
}

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    Div,
    Pow,
    Less,
    LessOrEqual,
    Equal,
}

impl Epilogue {
    /// How many tensors it reads.
    pub fn inputs(&self) -> usize {
        self.0.inputs
    }

    /// How many scalars it takes.
    pub fn scalars(&self) -> usize {
        self.0.scalars
    }

    /// How many tensors it writes.
    pub fn outputs(&self) -> usize {
        self.0.stores.len()
    }

    /// Whether it stores the accumulator and does nothing else.
    pub(crate) fn is_identity(&self) -> bool {
        self.0.nodes == [Node::Accumulator] && self.0.stores == [0]
    }

    /// Whether hardware approximations are good enough for outputs of these types.
    pub(crate) fn tolerates_approximation(&self, mut outputs: impl Iterator<Item = DType>) -> bool {
        !self.0.full_precision && outputs.all(|dtype| dtype.is_half() || !dtype.is_float())
    }

    /// Roughly how many instructions one element takes, for the cost model.
    pub(crate) fn instructions(&self) -> usize {
        let cost = |node: &Node| match node {
            Node::Accumulator | Node::Scalar(_) | Node::Constant(_) => 0,
            Node::Unary(Unary::Log1p | Unary::Sin | Unary::Cos, _) | Node::Binary(Binary::Pow, ..) => 24,
            Node::Unary(Unary::Erf, _) => 8,
            Node::Unary(Unary::Exp | Unary::Log | Unary::Tanh | Unary::Sqrt, _) => 4,
            _ => 1,
        };
        self.0.nodes.iter().map(cost).sum()
    }
}
