//! Integers in a kernel. C++ and SPIR-V leave overflow, long shifts and some divisions undefined, so none of those is emitted.

use super::{
    graph::{Binary, Integral, Unary},
    number::Number,
};
use crate::DType;
use cubecl::{intrinsic, prelude::*};

/// The low bits of `value`. `Int::new` is ambiguous for a type that is chosen as the kernel is built.
#[cube]
fn literal<T: Int>(#[comptime] value: i64) -> T {
    intrinsic!(|scope| <T as Int>::__expand_new(scope, value))
}

/// `T` is the operand's type, and `U` the unsigned one of its size.
#[cube]
fn negated<T: Int, U: Int>(x: T) -> T {
    T::cast_from(literal::<U>(0i64) - U::cast_from(x))
}

#[cube]
pub fn integer_constant(#[comptime] value: i128, #[comptime] dtype: DType) -> Number {
    let define!(T) = comptime![dtype.element()];
    Number::new::<T>(literal::<T>(comptime![dtype.wrap(value) as i64]), dtype)
}

#[cube]
pub fn integer_unary(x: Number, #[comptime] function: Unary) -> Number {
    let dtype = comptime![x.dtype];
    let define!(T) = comptime![dtype.element()];
    let define!(U) = comptime![dtype.with_sign(false).element()];
    let value = x.get::<T>();
    if comptime![function == Unary::Neg] {
        Number::new::<T>(negated::<T, U>(value), dtype)
    } else {
        Number::new::<T>(select(value < literal::<T>(0i64), negated::<T, U>(value), value), dtype)
    }
}

#[cube]
pub fn integer_binary(x: Number, y: Number, #[comptime] function: Binary) -> Number {
    let dtype = comptime![x.dtype];
    let define!(T) = comptime![dtype.element()];
    let define!(U) = comptime![dtype.with_sign(false).element()];
    if comptime![function.is_comparison()] {
        Number::float(f32::cast_from(compare::<T>(x.get::<T>(), y.get::<T>(), function)))
    } else {
        Number::new::<T>(arithmetic::<T, U>(x.get::<T>(), y.get::<T>(), function, dtype), dtype)
    }
}

#[cube]
fn compare<T: Int>(x: T, y: T, #[comptime] function: Binary) -> bool {
    match function {
        Binary::Less => x < y,
        Binary::LessOrEqual => x <= y,
        _ => x == y,
    }
}

#[cube]
fn arithmetic<T: Int, U: Int>(x: T, y: T, #[comptime] function: Binary, #[comptime] dtype: DType) -> T {
    match function {
        Binary::Add => T::cast_from(U::cast_from(x) + U::cast_from(y)),
        Binary::Sub => T::cast_from(U::cast_from(x) - U::cast_from(y)),
        Binary::Mul => T::cast_from(U::cast_from(x) * U::cast_from(y)),
        Binary::Div => quotient::<T, U>(x, y, dtype),
        Binary::Pow => T::cast_from(power::<U>(U::cast_from(x), u32::cast_from(U::cast_from(y)))),
        Binary::Max => select(x < y, y, x),
        _ => select(y < x, y, x),
    }
}

/// Toward zero. Only sizes are divided, because the lowest integer over -1 overflows.
#[cube]
fn quotient<T: Int, U: Int>(x: T, y: T, #[comptime] dtype: DType) -> T {
    let zero = literal::<T>(0i64);
    let divisor = select(y == zero, literal::<T>(1i64), y);
    if comptime![dtype.is_signed()] {
        let above = U::cast_from(select(x < zero, negated::<T, U>(x), x));
        let below = U::cast_from(select(y < zero, negated::<T, U>(y), divisor));
        let size = T::cast_from(above / below);
        select(y == zero, zero, select((x ^ y) < zero, negated::<T, U>(size), size))
    } else {
        select(y == zero, zero, x / divisor)
    }
}

#[cube]
fn power<U: Int>(base: U, exponent: u32) -> U {
    let mut result = literal::<U>(1i64);
    let mut square = base;
    let mut rest = exponent;
    while rest != 0 {
        result = select(rest & 1 == 1, result * square, result);
        square = square * square;
        rest >>= 1;
    }
    result
}

#[cube]
pub fn integral(x: Number, y: Number, #[comptime] function: Integral) -> Number {
    let dtype = comptime![x.dtype];
    let define!(T) = comptime![dtype.element()];
    let define!(U) = comptime![dtype.with_sign(false).element()];
    Number::new::<T>(typed_integral::<T, U>(x.get::<T>(), y.get::<T>(), function, dtype), dtype)
}

#[cube]
fn typed_integral<T: Int, U: Int>(x: T, y: T, #[comptime] function: Integral, #[comptime] dtype: DType) -> T {
    let last_bit = comptime![8 * dtype.size() as i64 - 1];
    match function {
        Integral::Rem => remainder::<T, U>(x, y, dtype),
        Integral::And => x & y,
        Integral::Or => x | y,
        Integral::Xor => x ^ y,
        Integral::ShiftLeft => T::cast_from(U::cast_from(x) << U::cast_from(y & literal::<T>(last_bit))),
        Integral::ShiftRight => x >> (y & literal::<T>(last_bit)),
    }
}

#[cube]
fn remainder<T: Int, U: Int>(x: T, y: T, #[comptime] dtype: DType) -> T {
    let zero = literal::<T>(0i64);
    let rest = U::cast_from(x) - U::cast_from(quotient::<T, U>(x, y, dtype)) * U::cast_from(y);
    let has_other_sign = rest != literal::<U>(0i64) && (T::cast_from(rest) ^ y) < zero;
    select(y == zero, zero, T::cast_from(select(has_other_sign, rest + U::cast_from(y), rest)))
}

#[cube]
pub fn convert(x: Number, #[comptime] to: DType) -> Number {
    let (from, arithmetic) = comptime![(x.dtype, to.accumulator())];
    let define!(From) = comptime![from.element()];
    let define!(To) = comptime![arithmetic.element()];
    if comptime![to.is_float()] {
        Number::float(f32::cast_from(x.get::<From>()))
    } else if comptime![from.is_float()] {
        Number::new::<To>(saturated::<To>(x.get::<f32>(), to), arithmetic)
    } else {
        // The old type's sign says how it is extended.
        let define!(Resized) = comptime![arithmetic.with_sign(from.is_signed()).element()];
        Number::new::<To>(wrapped::<To>(To::cast_from(Resized::cast_from(x.get::<From>())), to), arithmetic)
    }
}

#[cube]
fn saturated<T: Int>(x: f32, #[comptime] dtype: DType) -> T {
    let (lowest, highest) = comptime![dtype.range().into_inner()];
    let is_inside = x > comptime![lowest as f32] && x < comptime![(highest + 1) as f32];
    let end =
        select(x > 0.0f32, literal::<T>(comptime![highest as i64]), literal::<T>(comptime![lowest as i64]));
    select(x.is_nan(), literal::<T>(0i64), select(is_inside, T::cast_from(select(is_inside, x, 0.0f32)), end))
}

/// The low bits of `x` that `dtype` holds, with their sign.
#[cube]
fn wrapped<T: Int>(x: T, #[comptime] dtype: DType) -> T {
    if comptime![dtype.size() >= 4] {
        x
    } else {
        let (lowest, highest) = comptime![dtype.range().into_inner()];
        let sign = literal::<T>(comptime![-lowest as i64]);
        ((x & literal::<T>(comptime![(highest - lowest) as i64])) ^ sign) - sign
    }
}

#[cube]
pub fn rank(x: f32) -> Number {
    let bits = i32::reinterpret(x);
    let ordered = select(bits < 0, bits ^ comptime![i32::MAX], bits);
    Number::new::<i32>(select(x.is_nan(), comptime![i32::MAX].runtime(), ordered), comptime![DType::I32])
}
