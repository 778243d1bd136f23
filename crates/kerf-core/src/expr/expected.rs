//! What a node of any arithmetic should be, on the host.

use super::{
    graph::{Binary, Graph, Integral, Node, Unary},
    host::Bounded,
};
use crate::{
    DType,
    host::{decode, encode, round},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected {
    Float(Bounded),
    /// One that is in doubt hangs on a rounding, and may be any number.
    Integer {
        dtype: DType,
        value: i128,
        is_in_doubt: bool,
    },
}

impl Expected {
    /// `value`, wrapped to `dtype`.
    pub fn integer(dtype: DType, value: i128, is_in_doubt: bool) -> Self {
        Self::Integer { dtype: dtype.accumulator(), value: dtype.wrap(value), is_in_doubt }
    }

    pub fn of(arithmetic: DType, (value, error): Bounded) -> Self {
        if arithmetic.is_float() {
            Self::Float((value, error))
        } else {
            Self::integer(arithmetic, value as i128, error > 0.0)
        }
    }

    /// Element number `index` of a buffer of `dtype`.
    pub fn decode(dtype: DType, arithmetic: DType, bytes: &[u8], index: usize) -> Self {
        if arithmetic.is_float() {
            return Self::Float((decode(dtype, bytes, index), 0.0));
        }
        let mut wide = [0; 16];
        wide[..dtype.size()].copy_from_slice(&bytes[index * dtype.size()..][..dtype.size()]);
        Self::integer(dtype, i128::from_le_bytes(wide), false)
    }

    pub fn encode(self, dtype: DType, bytes: &mut [u8], index: usize) {
        match self {
            Self::Float((value, _)) => encode(dtype, bytes, index, value),
            Self::Integer { value, .. } => bytes[index * dtype.size()..][..dtype.size()]
                .copy_from_slice(&value.to_le_bytes()[..dtype.size()]),
        }
    }

    pub fn bounded(self) -> Bounded {
        match self {
            Self::Float(bounded) => bounded,
            Self::Integer { value, is_in_doubt, .. } => {
                (value as f64, if is_in_doubt { f64::INFINITY } else { 0.0 })
            }
        }
    }

    /// The same, but any number is right if `is_open`.
    pub fn opened(self, is_open: bool) -> Self {
        match self {
            _ if !is_open => self,
            Self::Float((value, _)) => Self::Float((value, f64::INFINITY)),
            Self::Integer { dtype, value, .. } => Self::Integer { dtype, value, is_in_doubt: true },
        }
    }

    /// Whether element number `index` of a buffer of `dtype` is this, given the rounding that is allowed.
    ///
    /// # Errors
    ///
    /// It is not, with both values.
    pub fn check(self, dtype: DType, bytes: &[u8], index: usize) -> Result<(), String> {
        let (found, (expected, error)) = (decode(dtype, bytes, index), self.bounded());
        let is_near = match self {
            Self::Integer { value, .. } => {
                Self::decode(dtype, dtype, bytes, index) == Self::integer(dtype, value, false)
            }
            Self::Float(_) => {
                let end = |value: f64| if dtype.is_float() { round(dtype, value) } else { value.trunc() };
                (end(expected - error)..=end(expected + error)).contains(&found)
                    || (expected.is_nan() && found.is_nan())
            }
        };
        if is_near || !error.is_finite() {
            return Ok(());
        }
        Err(format!("is {found}, but should be {expected} within {error:.1e}"))
    }
}

impl Graph {
    /// The value of each output for one element. `input` gives the input of that number.
    pub fn expected(&self, input: impl Fn(usize) -> Expected, scalars: &[f32]) -> Vec<Expected> {
        let mut values = Vec::with_capacity(self.nodes.len());
        for (index, &node) in self.nodes.iter().enumerate() {
            values.push(match node {
                Node::Input(number) => input(number),
                Node::Scalar(number) => Expected::Float((scalars[number].into(), 0.0)),
                _ => node.expected(&values, self.approximate.contains(&index)),
            });
        }
        self.outputs.iter().map(|&node| values[node]).collect()
    }
}

impl Node {
    /// The value of a constant, or of a function of `values`.
    pub fn expected(self, values: &[Expected], approximate: bool) -> Expected {
        use Expected::{Float, Integer};
        let mut operands = self.operands().map(|operand| values[operand]);
        match (self, operands.next(), operands.next(), operands.next()) {
            (Self::Integer(dtype, value), ..) => Expected::integer(dtype, value.into(), false),
            (
                Self::Select(..),
                Some(Float((condition, error))),
                Some(then @ Integer { .. }),
                Some(otherwise),
            ) => {
                let is_open = error > 0.0 && error >= condition.abs() && then != otherwise;
                if condition != 0.0 { then } else { otherwise }.opened(is_open)
            }
            (Self::Rank(_), Some(Float((x, error))), ..) => {
                let bits = (x as f32).to_bits().cast_signed();
                let rank = if x.is_nan() { i32::MAX } else { bits ^ ((bits >> 31) & i32::MAX) };
                Expected::integer(DType::I32, rank.into(), error > 0.0)
            }
            (Self::Convert(dtype, _), Some(Float((x, error))), ..) => {
                let whole = |x: f64| (x as i128).clamp(*dtype.range().start(), *dtype.range().end());
                Expected::integer(dtype, whole(x), whole(x - error) != whole(x + error))
            }
            (_, Some(Integer { dtype, value: x, is_in_doubt }), second, _) => {
                let (y, is_also_in_doubt) = match second {
                    Some(Integer { value, is_in_doubt, .. }) => (value, is_in_doubt),
                    _ => (0, false),
                };
                self.of_integers(dtype, x, y).opened(is_in_doubt || is_also_in_doubt)
            }
            _ => {
                let (mut floats, mut count) = ([(0.0, 0.0); 3], 0);
                let node = self.map(|operand| {
                    (floats[count], count) = (values[operand].bounded(), count + 1);
                    count - 1
                });
                Float(node.interpret(&floats, approximate))
            }
        }
    }

    fn of_integers(self, dtype: DType, x: i128, y: i128) -> Expected {
        let (truth, shift) =
            (|holds: bool| Expected::Float((holds.into(), 0.0)), y & (8 * dtype.size() as i128 - 1));
        let value = match self {
            Self::Convert(to, _) if to.is_float() => return Expected::Float(((x as f32).into(), 0.0)),
            Self::Convert(to, _) => return Expected::integer(to, x, false),
            Self::Binary(Binary::Less, ..) => return truth(x < y),
            Self::Binary(Binary::LessOrEqual, ..) => return truth(x <= y),
            Self::Binary(Binary::Equal, ..) => return truth(x == y),
            Self::Unary(Unary::Neg, _) => -x,
            Self::Unary(Unary::Abs, _) => x.abs(),
            Self::Binary(Binary::Add, ..) => x + y,
            Self::Binary(Binary::Sub, ..) => x - y,
            Self::Binary(Binary::Mul, ..) => x.wrapping_mul(y),
            Self::Binary(Binary::Div, ..) => x.checked_div(y).unwrap_or(0),
            Self::Binary(Binary::Pow, ..) => x.wrapping_pow(y as u32),
            Self::Binary(Binary::Max, ..) => x.max(y),
            Self::Binary(Binary::Min, ..) => x.min(y),
            Self::Integral(Integral::Rem, ..) => x.checked_rem(y).map_or(0, |rest| (rest + y) % y),
            Self::Integral(Integral::And, ..) => x & y,
            Self::Integral(Integral::Or, ..) => x | y,
            Self::Integral(Integral::Xor, ..) => x ^ y,
            Self::Integral(Integral::ShiftLeft, ..) => x << shift,
            Self::Integral(Integral::ShiftRight, ..) => x >> shift,
            _ => unreachable!("{self:?} takes no integer"),
        };
        Expected::integer(dtype, value, false)
    }
}
