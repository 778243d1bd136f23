//! Burn's element-wise operations as values.
//!
//! Numbers stay in f32 from one operation to the next. They are rounded to 16 bits where they are stored, and where a
//! program could otherwise see a jump: at casts and before comparisons.

use crate::{operation::Function, trace::Form};
use kerf_compiler::ir::{Builder, Size, View};
use kerf_core::{
    DType,
    expr::{Binary, Integral, Unary},
};

/// `arguments` are the tensors and then the scalars, all in `shape`. The first has `dtype`.
pub fn lower(
    builder: &mut Builder,
    (function, form): (Function, Form),
    arguments: &[View],
    dtype: DType,
    shape: &[Size],
) -> View {
    match (function, form, arguments) {
        (_, Form::Power(power), [x, _]) => {
            (1..power).fold(x.clone(), |product, _| builder.binary(Binary::Mul, &product, x))
        }
        // A power ignores the sign of zero and of infinity.
        (_, Form::InverseRoot, [x, _]) => {
            let (size, doubled) = (builder.unary(Unary::Abs, x), builder.binary(Binary::Add, x, x));
            let is_extreme = builder.binary(Binary::Equal, x, &doubled);
            let base = builder.select(&is_extreme, &size, x);
            let (one, root) = (builder.constant(1.0, shape), builder.unary(Unary::Sqrt, &base));
            builder.binary(Binary::Div, &one, &root)
        }
        (_, Form::Nan, [_, nan, _]) => nan.clone(),
        (Function::Unary(function), _, [x]) => builder.unary(function, x),
        (Function::Rounding(function), _, [x]) => {
            let rounded = builder.round(x, dtype);
            builder.unary(function, &rounded)
        }
        (Function::Arithmetic(function), _, [x, y]) => builder.binary(function, x, y),
        (Function::Integral(shift @ (Integral::ShiftLeft | Integral::ShiftRight)), _, [x, count])
            if dtype.size() < 4 =>
        {
            let last_bit = builder.number_like(count, 8 * dtype.size() as i64 - 1);
            let count = builder.integral(Integral::And, count, &last_bit);
            builder.integral(shift, x, &count)
        }
        (Function::Integral(function), _, [x, y]) => builder.integral(function, x, y),
        (Function::Complement, _, [x]) => {
            let ones = builder.number_like(x, -1);
            builder.integral(Integral::Xor, x, &ones)
        }
        (Function::IsInfinite, _, [x]) => {
            let (rounded, infinity) = (builder.round(x, dtype), builder.constant(f32::INFINITY, shape));
            let size = builder.with_dtype(dtype, |builder| builder.unary(Unary::Abs, &rounded));
            builder.binary(Binary::Equal, &size, &infinity)
        }
        (Function::Compare { test, swapped, negated }, _, [left, right]) => {
            let [left, right] = [left, right].map(|side| builder.round(side, dtype));
            let (left, right) = if swapped { (right, left) } else { (left, right) };
            let result = builder.binary(test, &left, &right);
            if negated { builder.not(&result) } else { result }
        }
        (Function::Reciprocal, _, [x]) => {
            let one = builder.constant(1.0, shape);
            builder.binary(Binary::Div, &one, x)
        }
        (Function::Replace, _, [x, mask, other]) => builder.select(mask, other, x),
        // As in Burn, the lower bound wins over a smaller upper one, and zero over minus zero.
        (Function::Clamp, _, [x, low, high]) => {
            let is_above = builder.binary(Binary::Less, high, x);
            let lowered = builder.select(&is_above, high, x);
            let is_below = builder.binary(Binary::LessOrEqual, &lowered, low);
            builder.select(&is_below, low, &lowered)
        }
        (Function::Cast, _, [x]) => {
            let exact = builder.round(x, dtype);
            let float = if builder.dtype.is_float() { builder.convert(&exact, DType::F32) } else { exact };
            builder.round(&float, builder.dtype)
        }
        (Function::Not, _, [x]) => builder.not(x),
        (Function::Or, _, [x, y]) => builder.select(x, x, y),
        (Function::Full, _, [scalar]) => scalar.clone(),
        (Function::Constant(value), _, []) => builder.constant(value, shape),
        _ => unreachable!("{function:?} does not take {} arguments", arguments.len()),
    }
}
