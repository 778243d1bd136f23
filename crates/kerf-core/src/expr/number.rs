//! A value in a kernel whose type is known when the kernel is built, and not to Rust. So one list holds floats and integers.

use crate::DType;
use cubecl::{intrinsic, prelude::*};

#[derive(CubeType, Clone, Copy)]
#[expand(derive(Clone, Copy))]
pub struct Number {
    /// It has the type `dtype`, whatever this field says.
    value: f32,
    #[cube(comptime)]
    pub dtype: DType,
}

/// This lets a kernel copy one out of a list.
impl DerefExpand for NumberExpand {
    type Target = Self;

    fn __expand_deref_method(&self, _: &Scope) -> Self {
        *self
    }
}

#[cube]
impl Number {
    /// `T` must be `dtype`.
    pub fn new<T: Scalar>(value: T, #[comptime] dtype: DType) -> Number {
        Number { value: renamed::<T, f32>(value), dtype }
    }

    pub fn float(value: f32) -> Number {
        Number::new::<f32>(value, comptime![DType::F32])
    }

    /// `T` must be its type.
    pub fn get<T: Scalar>(&self) -> T {
        renamed::<f32, T>(self.value)
    }
}

/// The same value under another of Rust's types. This takes no instruction.
#[cube]
fn renamed<From: Scalar, To: Scalar>(value: From) -> To {
    intrinsic!(|scope| value.read_value(scope).into())
}

/// The elements of `values`, whose type is `dtype`.
#[cube]
pub fn numbers<T: Scalar, N: Size>(values: Vector<T, N>, #[comptime] dtype: DType) -> Sequence<Number> {
    let mut numbers = Sequence::<Number>::new();
    #[unroll]
    for element in 0..N::value() {
        numbers.push(Number::new::<T>(values.extract(element), dtype));
    }
    numbers
}

/// The reverse of [`numbers()`].
#[cube]
pub fn vector<T: Scalar, N: Size>(numbers: &Sequence<Number>) -> Vector<T, N> {
    let mut values = Vector::<T, N>::empty();
    #[unroll]
    for element in 0..N::value() {
        values.insert(element, numbers[element].get::<T>());
    }
    values
}
