//! Tensor operations as values. An importer builds its graph from these and from the [`Builder`]'s own.

mod attention;
pub mod index;
pub mod interpolate;
pub mod pool;
pub mod random;
pub mod scatter;
pub mod slice;
mod taps;
mod top;
pub mod update;

pub use attention::{AttentionCall, AttentionGradients};
pub use top::top_indices;

use crate::ir::{Builder, Geometry, Op, Product, Scalar, Size, View, strides::elements};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use kerf_nn::Reduction;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fold {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    MaxAbs,
    Any,
    All,
}

/// `x`, a tensor of `dtype`, folded over the axes that `shape` lacks.
pub fn fold(builder: &mut Builder, fold: Fold, x: &View, dtype: DType, shape: &[Size]) -> View {
    match fold {
        Fold::Sum => builder.reduce(Reduction::Sum, x, shape),
        Fold::Product => builder.reduce(Reduction::Product, x, shape),
        Fold::Mean if builder.graph[x].is_integer() => {
            let sum = builder.reduce(Reduction::Sum, x, shape);
            let wrapped = builder.convert(&sum, dtype);
            builder.with_size(Binary::Div, &wrapped, elements(&x.shape) / elements(shape))
        }
        Fold::Mean => {
            // The sum is no tensor of the caller's, and may be too large for its type.
            let sum = builder.with_dtype(DType::F32, |builder| builder.reduce(Reduction::Sum, x, shape));
            let count = builder.scalar(Scalar::Count(elements(&x.shape) / elements(shape)), shape);
            builder.binary(Binary::Div, &sum, &count)
        }
        Fold::Max | Fold::Min => {
            // Softmax needs `x - max(x)` to be at most 0. Beside a mask of -1e9, one more bit would overflow its `exp`.
            builder.pin(x);
            builder.reduce(if fold == Fold::Max { Reduction::Max } else { Reduction::Min }, x, shape)
        }
        Fold::MaxAbs => {
            let sizes = builder.unary(Unary::Abs, x);
            let sizes = if builder.graph[x].is_integer() { builder.convert(&sizes, dtype) } else { sizes };
            builder.reduce(Reduction::Max, &sizes, shape)
        }
        Fold::Any | Fold::All => {
            let rounded = builder.round(x, dtype);
            let is_zero = builder.not(&rounded);
            let reduction = if fold == Fold::Any { Reduction::Min } else { Reduction::Max };
            let opposite = builder.reduce(reduction, &is_zero, shape);
            builder.not(&opposite)
        }
    }
}

/// The first position along `axis` at which `x` is `extreme`, or NaN.
pub fn index_of(builder: &mut Builder, x: &View, extreme: &View, axis: usize) -> View {
    let position = builder.position(&x.shape, axis);
    let none = builder.size_like(&position, x.shape[axis]);
    let candidates = place_if_extreme(builder, x, extreme, &position, &none);
    builder.reduce(Reduction::Min, &candidates, &extreme.shape)
}

/// `place` where `x` is `extreme` or NaN, and `none` elsewhere.
fn place_if_extreme(builder: &mut Builder, x: &View, extreme: &View, place: &View, none: &View) -> View {
    let is_extreme = builder.binary(Binary::Equal, x, &extreme.expand(&x.shape));
    let if_extreme = builder.select(&is_extreme, place, none);
    if builder.graph[x].is_integer() {
        return if_extreme;
    }
    let is_nan = builder.unary(Unary::IsNan, x);
    builder.select(&is_nan, place, &if_extreme)
}

/// The running totals along `axis`.
pub fn scan(builder: &mut Builder, reduction: Reduction, x: &View, axis: usize) -> View {
    // This is how Burn counts, in `arange`.
    if reduction == Reduction::Sum && !x.varies(axis) && builder.graph[x].is_integer() {
        let position = builder.position(&x.shape, axis);
        let count = builder.with_number(Binary::Add, &position, 1);
        let count = builder.convert(&count, builder.graph[x].arithmetic);
        return builder.binary(Binary::Mul, &count, x);
    }
    let terms = around(builder, x, axis);
    let totals = builder.add(Op::Scan(reduction), [terms.clone()], &terms.shape);
    builder.reshape(&totals, &x.shape)
}

/// `x` in memory, with one axis before `axis` and one after it.
fn around(builder: &mut Builder, x: &View, axis: usize) -> View {
    let shape = [elements(&x.shape[..axis]), x.shape[axis], elements(&x.shape[axis + 1..])];
    let merged = builder.reshape(x, &shape);
    builder.stored(&merged)
}

/// A product of `operands`, which lie in memory.
pub fn product(builder: &mut Builder, kind: Product, operands: &[View], shape: &[Size]) -> View {
    builder.add(Op::Product { kind, origin: builder.origin }, operands.iter().cloned(), shape)
}

/// A convolution of `operands`, which lie in memory, with a bias for each channel.
pub fn convolution(
    builder: &mut Builder,
    geometry: &Geometry,
    operands: &[View; 2],
    bias: Option<&View>,
    shape: &[Size],
) -> View {
    let product = product(builder, Product::Convolution(Arc::new(geometry.clone())), operands, shape);
    let Some(bias) = bias else { return product };
    let bias = (2..shape.len()).fold(bias.clone(), |bias, _| bias.stack(1, 1));
    builder.binary(Binary::Add, &product, &bias.expand(shape))
}
