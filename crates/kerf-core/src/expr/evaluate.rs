//! An expression in a kernel. The graph is walked at compile time, which leaves straight-line code.

use super::{
    graph::{Binary, Graph, Node, Unary},
    integer::{convert, integer_binary, integer_constant, integer_unary, integral, rank},
    number::Number,
    round::{round_to_bf16, round_to_f16, snap},
};
use crate::{DType, arch::ptx};
use cubecl::prelude::*;
use half::f16;
use std::{
    f32::consts::{LN_2, LOG2_E},
    sync::Arc,
};

/// A graph with its scalars.
#[derive(CubeType, CubeLaunch)]
pub struct Evaluator {
    pub scalars: Sequence<f32>,
    #[cube(comptime)]
    pub graph: Arc<Graph>,
    /// Whether to use NVIDIA's approximate functions.
    #[cube(comptime)]
    pub approximate: bool,
}

#[cube]
impl Evaluator {
    /// The values of each output for `N` elements, given those elements of each input.
    pub fn evaluate_each<N: Size>(&self, inputs: &Sequence<Vector<f32, N>>) -> Sequence<Vector<f32, N>> {
        let mut elements = Sequence::<Sequence<Number>>::new();
        #[unroll]
        for element in 0..N::value() {
            let mut leaves = Sequence::<Number>::new();
            #[unroll]
            for input in 0..inputs.len() {
                leaves.push(Number::float(inputs[input].extract(element)));
            }
            elements.push(self.nodes(&leaves));
        }
        let mut outputs = Sequence::new();
        #[unroll]
        for output in 0..comptime![self.graph.outputs.len()] {
            let mut values = Vector::<f32, N>::empty();
            #[unroll]
            for element in 0..N::value() {
                values.insert(element, elements[element][comptime![self.graph.outputs[output]]].get::<f32>());
            }
            outputs.push(values);
        }
        outputs
    }

    /// The same for numbers of any type. `inputs` may lack the last ones, if no node reads those.
    pub fn evaluate_numbers(
        &self,
        inputs: &Sequence<Sequence<Number>>,
        #[comptime] count: usize,
    ) -> Sequence<Sequence<Number>> {
        let mut elements = Sequence::<Sequence<Number>>::new();
        #[unroll]
        for element in 0..count {
            let mut leaves = Sequence::<Number>::new();
            #[unroll]
            for input in 0..inputs.len() {
                leaves.push(inputs[input][element]);
            }
            elements.push(self.nodes(&leaves));
        }
        let mut outputs = Sequence::new();
        #[unroll]
        for output in 0..comptime![self.graph.outputs.len()] {
            let mut values = Sequence::<Number>::new();
            #[unroll]
            for element in 0..count {
                values.push(elements[element][comptime![self.graph.outputs[output]]]);
            }
            outputs.push(values);
        }
        outputs
    }

    /// The value of every node, for one element.
    fn nodes(&self, inputs: &Sequence<Number>) -> Sequence<Number> {
        let mut values = Sequence::<Number>::new();
        #[unroll]
        for index in 0..comptime![self.graph.nodes.len()] {
            let value = self.node(inputs, &values, index);
            values.push(value);
        }
        values
    }

    fn node(&self, inputs: &Sequence<Number>, values: &Sequence<Number>, #[comptime] index: usize) -> Number {
        let node = comptime![self.graph.nodes[index]];
        let approximate = comptime![self.approximate || self.graph.approximate.contains(&index)];
        match node {
            Node::Input(index) => inputs[index],
            Node::Scalar(index) => Number::float(self.scalars[index]),
            Node::Constant(bits) => Number::float(constant(bits)),
            Node::Integer(dtype, value) => integer_constant(comptime![i128::from(value)], dtype),
            Node::Unary(function, x) => {
                let x = values[x];
                if comptime![x.dtype.is_float()] {
                    Number::float(unary(x.get::<f32>(), function, approximate))
                } else {
                    integer_unary(x, function)
                }
            }
            Node::Binary(function, x, y) => {
                let uniform = comptime![matches!(self.graph.nodes[y], Node::Scalar(_) | Node::Constant(_))];
                let (x, y) = (values[x], values[y]);
                if comptime![x.dtype.is_float()] {
                    Number::float(binary(x.get::<f32>(), y.get::<f32>(), function, approximate, uniform))
                } else {
                    integer_binary(x, y, function)
                }
            }
            Node::Integral(function, x, y) => integral(values[x], values[y], function),
            Node::Convert(dtype, x) => convert(values[x], dtype),
            Node::Rank(x) => rank(values[x].get::<f32>()),
            Node::Select(condition, then, otherwise) => {
                choose(values[condition], values[then], values[otherwise])
            }
            Node::Round(dtype, x) => Number::float(round(values[x].get::<f32>(), dtype, approximate)),
        }
    }
}

#[cube]
fn choose(condition: Number, then: Number, otherwise: Number) -> Number {
    let dtype = comptime![then.dtype];
    let define!(T) = comptime![dtype.element()];
    Number::new::<T>(select(condition.get::<f32>() != 0.0, then.get::<T>(), otherwise.get::<T>()), dtype)
}

/// The f32 that has these bits.
#[cube]
pub fn constant(#[comptime] bits: u32) -> f32 {
    let value = comptime![f32::from_bits(bits)];
    if value.is_finite() {
        value.runtime()
    } else {
        // WGSL has no constant infinity or NaN, so the bits are hidden behind a run-time value.
        f32::reinterpret(bits | (UNIT_POS >> 31))
    }
}

#[cube]
fn round(x: f32, #[comptime] dtype: DType, #[comptime] is_nvidia: bool) -> f32 {
    match comptime![(dtype, is_nvidia)] {
        (DType::F16, true) => f32::cast_from(f16::cast_from(x)),
        (DType::F16, false) => round_to_f16(x),
        (_, true) => ptx::round_to_bf16(x),
        (_, false) => round_to_bf16(x),
    }
}

#[cube]
fn unary(x: f32, #[comptime] function: Unary, #[comptime] approximate: bool) -> f32 {
    match comptime![(function, approximate)] {
        (Unary::Neg, _) => -x,
        (Unary::Abs, _) => x.abs(),
        (Unary::Exp, false) => x.exp(),
        (Unary::Exp, true) => ptx::approximate(x * LOG2_E, "ex2.approx.ftz"),
        (Unary::Log, false) => x.ln(),
        (Unary::Log, true) => ptx::approximate(x, "lg2.approx") * LN_2,
        (Unary::Log1p, _) => x.log1p(),
        (Unary::Tanh, false) => x.tanh(),
        (Unary::Tanh, true) => ptx::approximate(x, "tanh.approx"),
        (Unary::Erf, false) => <f32 as Erf>::erf(x),
        (Unary::Erf, true) => approximate_erf(x),
        (Unary::Sqrt, false) => x.sqrt(),
        (Unary::Sqrt, true) => ptx::approximate(x, "sqrt.approx"),
        (Unary::Sin, _) => x.sin(),
        (Unary::Cos, _) => x.cos(),
        (Unary::Floor, _) => x.floor(),
        (Unary::Ceil, _) => x.ceil(),
        (Unary::Trunc, _) => x.trunc(),
        (Unary::Round, _) => nearest_even(x),
        (Unary::IsNan, _) => f32::cast_from(x.is_nan()),
        (Unary::Snap, _) => snap(x),
    }
}

/// The `round` of some compilers takes a tie away from zero.
#[cube]
fn nearest_even(x: f32) -> f32 {
    select((x - x.trunc()).abs() == 0.5f32, 2.0f32 * (0.5f32 * x).round(), x.round())
}

/// `tanh` of an odd polynomial fitted to `atanh(erf(x))`. The fit errs by at most 4e-5.
#[cube]
fn approximate_erf(x: f32) -> f32 {
    // Past 4 the result is 1, and the polynomial would turn back.
    let square = min(x * x, 16.0f32);
    ptx::approximate(x * fma(fma(-0.00178647f32, square, 0.104081f32), square, 1.12814f32), "tanh.approx")
}

/// `uniform` says that `y` is the same for every element, so its reciprocal is computed once.
#[cube]
fn binary(
    x: f32,
    y: f32,
    #[comptime] function: Binary,
    #[comptime] approximate: bool,
    #[comptime] uniform: bool,
) -> f32 {
    match comptime![(function, approximate, uniform)] {
        (Binary::Add, ..) => x + y,
        (Binary::Sub, ..) => x - y,
        (Binary::Mul, ..) => x * y,
        (Binary::Div, false, _) => x / y,
        (Binary::Div, true, true) => x * ptx::approximate(y, "rcp.approx"),
        (Binary::Div, true, false) => ptx::divide(x, y),
        (Binary::Pow, ..) => x.powf(y),
        (Binary::Max, ..) => max_nan(x, y),
        (Binary::Min, ..) => min_nan(x, y),
        (Binary::Less, ..) => f32::cast_from(x < y),
        (Binary::LessOrEqual, ..) => f32::cast_from(x <= y),
        (Binary::Equal, ..) => f32::cast_from(x == y),
    }
}
