//! Burn's element-wise operations as values.
//!
//! Numbers stay in f32 from one operation to the next. They are rounded to 16 bits where they are stored, and where a
//! program could otherwise see a jump: at casts and before comparisons.

use super::{View, values::Values};
use crate::{claim::Form, operation::Function};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};

/// `arguments` are the tensors and then the scalars, all in `shape`. The first has `dtype`.
pub fn lower(
    values: &mut Values,
    (function, form): (Function, Form),
    arguments: &[View],
    dtype: DType,
    shape: &[usize],
) -> View {
    values.is_coarse = dtype.is_half() && form != Form::Subnormal;
    match (function, form, arguments) {
        (_, Form::Power(power), [x, _]) => {
            (1..power).fold(x.clone(), |product, _| values.binary(Binary::Mul, &product, x))
        }
        // A power ignores the sign of zero and of infinity.
        (_, Form::InverseRoot, [x, _]) => {
            let (size, doubled) = (values.unary(Unary::Abs, x), values.binary(Binary::Add, x, x));
            let is_extreme = values.binary(Binary::Equal, x, &doubled);
            let base = values.select(&is_extreme, &size, x);
            let (one, root) = (values.constant(1.0, shape), values.unary(Unary::Sqrt, &base));
            values.binary(Binary::Div, &one, &root)
        }
        (_, Form::Nan, [_, nan, _]) => nan.clone(),
        (Function::Unary(function), _, [x]) => values.unary(function, x),
        (Function::Arithmetic(function), _, [x, y]) => values.binary(function, x, y),
        (Function::Compare { test, swapped, negated }, _, [left, right]) => {
            let [left, right] = [left, right].map(|side| values.round(side, dtype));
            let (left, right) = if swapped { (right, left) } else { (left, right) };
            let result = values.binary(test, &left, &right);
            if negated { values.not(&result) } else { result }
        }
        (Function::Reciprocal, _, [x]) => {
            let one = values.constant(1.0, shape);
            values.binary(Binary::Div, &one, x)
        }
        (Function::Replace, _, [x, mask, other]) => values.select(mask, other, x),
        // As in Burn, the lower bound wins over a smaller upper one, and zero over minus zero.
        (Function::Clamp, _, [x, low, high]) => {
            let is_above = values.binary(Binary::Less, high, x);
            let lowered = values.select(&is_above, high, x);
            let is_below = values.binary(Binary::LessOrEqual, &lowered, low);
            values.select(&is_below, low, &lowered)
        }
        (Function::Cast, _, [x]) => {
            let exact = values.round(x, dtype);
            values.round(&exact, values.dtype)
        }
        (Function::Not, _, [x]) => values.not(x),
        (Function::Or, _, [x, y]) => values.select(x, x, y),
        (Function::Full, _, [scalar]) => scalar.clone(),
        (Function::Constant(value), _, []) => values.constant(value, shape),
        _ => unreachable!("{function:?} does not take {} arguments", arguments.len()),
    }
}
