//! An element-wise expression as data.

use crate::DType;

/// Functions of one element of each input, and of scalars.
///
/// A node's *arithmetic* is the type that it is computed in: f32, or an integer type of 32 or 64 bits. Integers wrap, and
/// a division by zero gives zero. Conditions are f32: a comparison gives 1 or 0, and anything but zero is true.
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
    Integer(DType, i32),
    /// Integers have `Neg` and `Abs`.
    Unary(Unary, usize),
    /// Both operands have one arithmetic.
    Binary(Binary, usize, usize),
    Integral(Integral, usize, usize),
    /// To f32, or to an integer type of any size, as Rust's `as` does it.
    Convert(DType, usize),
    /// An i32 that sorts as this f32 does. NaN is the largest.
    Rank(usize),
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
    Floor,
    Ceil,
    Trunc,
    /// To the nearest whole number, with ties to even.
    Round,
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
    /// NaN if either is NaN.
    Max,
    /// NaN if either is NaN.
    Min,
    Less,
    LessOrEqual,
    Equal,
}

/// A function of two integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Integral {
    /// With the sign of the divisor.
    Rem,
    And,
    Or,
    Xor,
    /// A shift takes its count modulo the type's bits.
    ShiftLeft,
    ShiftRight,
}

impl Binary {
    #[doc(hidden)]
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Less | Self::LessOrEqual | Self::Equal)
    }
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
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) | Self::Integer(..) => ([0; 3], 0),
            Self::Unary(_, x) | Self::Round(_, x) | Self::Convert(_, x) | Self::Rank(x) => ([x, 0, 0], 1),
            Self::Binary(_, x, y) | Self::Integral(_, x, y) => ([x, y, 0], 2),
            Self::Select(condition, then, otherwise) => ([condition, then, otherwise], 3),
        };
        operands.into_iter().take(count)
    }

    /// The same function of other nodes.
    pub fn map(self, mut to: impl FnMut(usize) -> usize) -> Self {
        match self {
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) | Self::Integer(..) => self,
            Self::Convert(dtype, x) => Self::Convert(dtype, to(x)),
            Self::Rank(x) => Self::Rank(to(x)),
            Self::Integral(function, x, y) => Self::Integral(function, to(x), to(y)),
            Self::Unary(function, x) => Self::Unary(function, to(x)),
            Self::Round(dtype, x) => Self::Round(dtype, to(x)),
            Self::Binary(function, x, y) => Self::Binary(function, to(x), to(y)),
            Self::Select(condition, then, otherwise) => Self::Select(to(condition), to(then), to(otherwise)),
        }
    }

    /// Its arithmetic, given that of each operand. An input's is not the node's to say.
    pub fn arithmetic(self, of: impl Fn(usize) -> DType) -> DType {
        match self {
            Self::Integer(dtype, _) | Self::Convert(dtype, _) => dtype.accumulator(),
            Self::Rank(_) => DType::I32,
            Self::Binary(function, ..) if function.is_comparison() => DType::F32,
            Self::Unary(_, x) | Self::Binary(_, x, _) | Self::Integral(_, x, _) | Self::Select(_, x, _) => {
                of(x)
            }
            Self::Input(_) | Self::Scalar(_) | Self::Constant(_) | Self::Round(..) => DType::F32,
        }
    }

    /// Roughly how many instructions it takes for one element.
    pub fn instructions(self) -> usize {
        use {Binary::*, Unary::*};
        match self {
            Self::Scalar(_) | Self::Constant(_) | Self::Integer(..) => 0,
            Self::Input(_) | Self::Select(..) | Self::Round(..) | Self::Unary(Neg | Abs | IsNan, _) => 1,
            Self::Unary(Snap | Floor | Ceil | Trunc | Round, _) | Self::Convert(..) | Self::Rank(_) => 2,
            Self::Integral(Integral::Rem, ..) => 24,
            Self::Integral(..) => 1,
            Self::Binary(Add | Sub | Mul | Div | Max | Min | Less | LessOrEqual | Equal, ..) => 1,
            Self::Unary(Exp | Log | Tanh | Sqrt, _) => 4,
            Self::Unary(Erf, _) => 8,
            Self::Unary(Log1p | Sin | Cos, _) | Self::Binary(Pow, ..) => 24,
        }
    }
}
