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

impl Node {
    /// Roughly how many instructions it takes for one element.
    pub fn instructions(self) -> usize {
        use {Binary::*, Unary::*};
        match self {
            Self::Scalar(_) | Self::Constant(_) => 0,
            Self::Input(_) | Self::Select(..) | Self::Round(..) | Self::Unary(Neg | Abs, _) => 1,
            Self::Binary(Add | Sub | Mul | Div | Less | LessOrEqual | Equal, ..) => 1,
            Self::Unary(Exp | Log | Tanh | Sqrt, _) => 4,
            Self::Unary(Erf, _) => 8,
            Self::Unary(Log1p | Sin | Cos, _) | Self::Binary(Pow, ..) => 24,
        }
    }
}
