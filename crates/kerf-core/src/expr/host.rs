//! An expression on the host: the reference for the kernels' evaluator.

use super::graph::{Binary, Graph, Node, Unary};
use crate::host::round;

/// A value in f64, and how far from it a correct kernel's may be.
pub type Bounded = (f64, f64);

/// The relative error of one operation in f32, and of a library function.
const ROUNDING: f64 = f32::EPSILON as f64;
const FUNCTION: f64 = 8.0 * ROUNDING;
/// The relative error of NVIDIA's approximate `tanh`, and of the `erf` made from it.
const APPROXIMATION: f64 = 1.0 / 1024.0;

impl Graph {
    /// The value of each output for one element, in f64, with a bound on its error in a kernel. Inputs come with a
    /// bound too. An infinite bound means that the value hangs on a rounding: at a pole, or past the range of f32.
    pub fn interpret(&self, inputs: &[Bounded], scalars: &[f32], approximate: bool) -> Vec<Bounded> {
        let mut values: Vec<Bounded> = Vec::with_capacity(self.nodes.len());
        for (index, node) in self.nodes.iter().enumerate() {
            let approximate = approximate || self.approximate.contains(&index);
            values.push(match *node {
                Node::Input(index) => inputs[index],
                Node::Scalar(index) => (scalars[index].into(), 0.0),
                node => node.interpret(&values, approximate),
            });
        }
        self.outputs.iter().map(|&node| values[node]).collect()
    }
}

impl Node {
    /// The value of a constant, or of a function of `values`, with a bound on its error in a kernel.
    pub fn interpret(self, values: &[Bounded], approximate: bool) -> Bounded {
        match self {
            Node::Input(_) | Node::Scalar(_) => unreachable!("the graph has its leaves' values"),
            Node::Integer(..) | Node::Integral(..) | Node::Convert(..) | Node::Rank(_) => {
                unreachable!("`expected` takes the nodes of integers")
            }
            Node::Constant(bits) => (f32::from_bits(bits).into(), 0.0),
            Node::Unary(function, x) => bounded_unary(function, values[x], approximate),
            Node::Binary(function, x, y) => bounded_binary(function, values[x], values[y]),
            Node::Select(condition, then, otherwise) => {
                let (value, error) = values[condition];
                let (taken, other) = if value != 0.0 {
                    (values[then], values[otherwise])
                } else {
                    (values[otherwise], values[then])
                };
                let in_doubt = error > 0.0 && error >= value.abs();
                if in_doubt {
                    widen(taken.0, [taken.0 + taken.1, other.0 - other.1, other.0 + other.1], 0.0)
                } else {
                    taken
                }
            }
            Node::Round(dtype, x) => {
                widen(round(dtype, values[x].0), ends(values[x]).map(|x| round(dtype, x)), 0.0)
            }
        }
    }
}

fn ends((value, error): Bounded) -> [f64; 2] {
    if value.is_finite() { [value - error, value + error] } else { [value; 2] }
}

/// `value`, with a bound that reaches all of `others` and then adds `rounding`.
fn widen(value: f64, others: impl IntoIterator<Item = f64>, rounding: f64) -> Bounded {
    let distance = |other: f64| {
        if other == value || (other.is_nan() && value.is_nan()) {
            0.0
        } else {
            Some((other - value).abs()).filter(|distance| !distance.is_nan()).unwrap_or(f64::INFINITY)
        }
    };
    let overflows = value.is_finite() && value.abs() > f64::from(f32::MAX);
    let rounding = if overflows {
        f64::INFINITY
    } else if value.is_finite() {
        rounding
    } else {
        0.0
    };
    (value, others.into_iter().map(distance).fold(0.0, f64::max) + rounding)
}

fn bounded_unary(function: Unary, x: Bounded, approximate: bool) -> Bounded {
    let value = unary(function, x.0);
    let rounding = match function {
        Unary::Neg | Unary::Abs | Unary::Floor | Unary::Ceil | Unary::Trunc | Unary::Round => 0.0,
        Unary::IsNan => f64::from(x.1.is_infinite()),
        Unary::Snap => 16.0 * (ROUNDING * value.abs()).max(f32::from_bits(1).into()),
        Unary::Sqrt => FUNCTION * value,
        Unary::Exp => FUNCTION * (1.0 + x.0.abs()) * value + f64::from(f32::MIN_POSITIVE),
        Unary::Tanh | Unary::Erf if approximate => APPROXIMATION * value.abs(),
        // GPUs promise these an absolute error, and for sines only a coarse one.
        Unary::Log | Unary::Log1p | Unary::Tanh | Unary::Erf => FUNCTION * (1.0 + value.abs()),
        Unary::Sin | Unary::Cos => APPROXIMATION + x.1,
    };
    widen(value, ends(x).map(|x| unary(function, x)), rounding)
}

fn bounded_binary(function: Binary, x: Bounded, y: Bounded) -> Bounded {
    let value = binary(function, x.0, y.0);
    let tiny = f64::from(f32::MIN_POSITIVE);
    let rounding = match function {
        Binary::Add | Binary::Sub | Binary::Mul => ROUNDING * value.abs() + tiny,
        Binary::Div if y.1 > 0.0 && y.1 >= y.0.abs() => f64::INFINITY,
        Binary::Div => FUNCTION * value.abs() + tiny,
        Binary::Pow => FUNCTION * (4.0 + value.abs().ln().abs().min(128.0)) * value.abs() + tiny,
        Binary::Equal if x.1 + y.1 > 0.0 && (x.0 - y.0).abs() <= x.1 + y.1 => 1.0,
        Binary::Max | Binary::Min | Binary::Less | Binary::LessOrEqual | Binary::Equal => 0.0,
    };
    widen(value, ends(x).into_iter().flat_map(|x| ends(y).map(|y| binary(function, x, y))), rounding)
}

fn unary(function: Unary, x: f64) -> f64 {
    match function {
        Unary::Neg => -x,
        Unary::Abs => x.abs(),
        Unary::Exp => x.exp(),
        Unary::Log => x.ln(),
        Unary::Log1p => x.ln_1p(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => libm::erf(x),
        Unary::Sqrt => x.sqrt(),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Floor => x.floor(),
        Unary::Ceil => x.ceil(),
        Unary::Trunc => x.trunc(),
        Unary::Round => x.round_ties_even(),
        Unary::IsNan => x.is_nan().into(),
        Unary::Snap => x,
    }
}

fn binary(function: Binary, x: f64, y: f64) -> f64 {
    match function {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Pow => x.powf(y),
        Binary::Max | Binary::Min if x.is_nan() || y.is_nan() => f64::NAN,
        Binary::Max => x.max(y),
        Binary::Min => x.min(y),
        Binary::Less => (x < y).into(),
        Binary::LessOrEqual => (x <= y).into(),
        Binary::Equal => (x == y).into(),
    }
}
