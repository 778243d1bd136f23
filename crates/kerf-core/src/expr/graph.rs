//! An element-wise expression as data.

use crate::DType;

/// Functions of one element of each input, and of scalars. It computes in f32.
///
/// Conditions are numbers: a comparison gives 1 or 0, and anything but zero is true.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    /// Each node refers only to earlier ones.
    pub nodes: Vec<Node>,
    /// The node of each output.
    pub outputs: Vec<usize>,
    pub inputs: usize,
    pub scalars: usize,
    /// The nodes that may use NVIDIA's approximate functions even where the others may not, in ascending order.
    pub approximate: Vec<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Input(usize),
    Scalar(usize),
    /// The bits of an f32.
    Constant(u32),
    Unary(Unary, usize),
    Binary(Binary, usize, usize),
    /// A condition, the value where it holds, and the value elsewhere.
    Select(usize, usize, usize),
    /// To the nearest f16 or bf16.
    Round(DType, usize),
}

/// A function of one value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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
    /// 1 for NaN, and otherwise 0.
    IsNan,
    /// Moves an f32 to a neighbour with 20 significant bits. A value within 3 units in the last place of such a number
    /// becomes that number, so an approximate quotient or root that should be exact is exact.
    #[doc(hidden)]
    Snap,
}

/// A function of two values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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

impl Graph {
    /// A graph of the same inputs and scalars, with only the nodes that `outputs` need.
    pub fn computing(&self, outputs: &[usize]) -> Self {
        let mut is_needed = vec![false; self.nodes.len()];
        outputs.iter().for_each(|&node| is_needed[node] = true);
        for (index, node) in self.nodes.iter().enumerate().rev() {
            if is_needed[index] {
                node.operands().for_each(|operand| is_needed[operand] = true);
            }
        }
        let (mut nodes, mut moved) = (Vec::new(), Vec::new());
        for (node, &is_needed) in self.nodes.iter().zip(&is_needed) {
            moved.push(nodes.len());
            nodes.extend(is_needed.then(|| node.map(|operand| moved[operand])));
        }
        let approximate =
            self.approximate.iter().filter(|&&node| is_needed[node]).map(|&node| moved[node]).collect();
        Self { nodes, outputs: outputs.iter().map(|&node| moved[node]).collect(), approximate, ..*self }
    }
}

impl Node {
    /// The nodes that it is a function of.
    pub fn operands(self) -> impl Iterator<Item = usize> {
        let (operands, count) = match self {
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) => ([0; 3], 0),
            Self::Unary(_, x) | Self::Round(_, x) => ([x, 0, 0], 1),
            Self::Binary(_, x, y) => ([x, y, 0], 2),
            Self::Select(condition, then, otherwise) => ([condition, then, otherwise], 3),
        };
        operands.into_iter().take(count)
    }

    /// The same function of other nodes.
    pub fn map(self, mut to: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) => self,
            Self::Unary(function, x) => Self::Unary(function, to(x)),
            Self::Round(dtype, x) => Self::Round(dtype, to(x)),
            Self::Binary(function, x, y) => Self::Binary(function, to(x), to(y)),
            Self::Select(condition, then, otherwise) => Self::Select(to(condition), to(then), to(otherwise)),
        }
    }

    /// Roughly how many instructions it takes for one element.
    pub fn instructions(self) -> usize {
        use {Binary::*, Unary::*};
        match self {
            Self::Scalar(_) | Self::Constant(_) => 0,
            Self::Input(_) | Self::Select(..) | Self::Round(..) | Self::Unary(Neg | Abs | IsNan, _) => 1,
            Self::Unary(Snap, _) => 2,
            Self::Binary(Add | Sub | Mul | Div | Less | LessOrEqual | Equal, ..) => 1,
            Self::Unary(Exp | Log | Tanh | Sqrt, _) => 4,
            Self::Unary(Erf, _) => 8,
            Self::Unary(Log1p | Sin | Cos, _) | Self::Binary(Pow, ..) => 24,
        }
    }
}
