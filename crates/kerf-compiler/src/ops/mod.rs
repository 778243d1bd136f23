//! Tensor operations as values. An importer builds its graph from these and from the [`Builder`]'s own.

mod attention;

pub use attention::AttentionCall;

use crate::ir::{Builder, Geometry, Op, Product, Scalar, View, strides::elements};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use kerf_nn::{Reduction, random};
use std::sync::Arc;

/// An f32 holds every position up to this.
pub const MAX_POSITION: usize = 1 << 24;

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
pub fn fold(builder: &mut Builder, fold: Fold, x: &View, dtype: DType, shape: &[usize]) -> View {
    match fold {
        Fold::Sum => builder.reduce(Reduction::Sum, x, shape),
        Fold::Product => builder.reduce(Reduction::Product, x, shape),
        Fold::Mean => {
            // The sum is no tensor of the caller's, and may be too large for its type.
            let sum = builder.with_dtype(DType::F32, |builder| builder.reduce(Reduction::Sum, x, shape));
            let count = builder.scalar(Scalar::Known((elements(&x.shape) / elements(shape)) as f32), shape);
            builder.binary(Binary::Div, &sum, &count)
        }
        Fold::Max | Fold::Min => {
            // Softmax needs `x - max(x)` to be at most 0. Beside a mask of -1e9, one more bit would overflow its `exp`.
            builder.pin(x);
            builder.reduce(if fold == Fold::Max { Reduction::Max } else { Reduction::Min }, x, shape)
        }
        Fold::MaxAbs => {
            let sizes = builder.unary(Unary::Abs, x);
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
    let candidates = builder.with_dtype(DType::F32, |builder| {
        let (position, none) = (builder.position(&x.shape, axis), builder.constant(f32::INFINITY, &x.shape));
        let is_extreme = builder.binary(Binary::Equal, x, &extreme.expand(&x.shape));
        let is_nan = builder.unary(Unary::IsNan, x);
        let if_extreme = builder.select(&is_extreme, &position, &none);
        builder.select(&is_nan, &position, &if_extreme)
    });
    // A line of one element takes no reduction, and its candidate is still a float.
    let first = builder.reduce(Reduction::Min, &candidates, &extreme.shape);
    builder.storable(&first, builder.dtype)
}

/// The elements of `source` that `index` names along `axis`.
pub fn load(builder: &mut Builder, source: &View, index: &View, axis: usize) -> View {
    builder.with_dtype(builder.graph[source].dtype, |builder| {
        builder.add(Op::Load { axis }, [source.clone(), index.clone()], &index.shape)
    })
}

/// True at the one position of each line along `axis` that `index` names.
pub fn one_hot(builder: &mut Builder, index: &View, shape: &[usize], axis: usize) -> View {
    let position = builder.position(shape, axis);
    builder.binary(Binary::Equal, &position, &index.expand(shape))
}

/// `x`, with a term added to one element of each line along `axis`.
pub fn scatter(builder: &mut Builder, x: &View, index: &View, terms: &View, axis: usize) -> View {
    let (is_named, terms) = (one_hot(builder, index, &x.shape, axis), terms.expand(&x.shape));
    let sums = if builder.is_constant(x, 0.0) { terms } else { builder.binary(Binary::Add, x, &terms) };
    builder.select(&is_named, &sums, x)
}

/// `table`, with each row of `terms` added to the row that `indices`, a tensor of `index_type`, names.
pub fn scatter_rows(
    builder: &mut Builder,
    table: &View,
    indices: &View,
    index_type: DType,
    terms: &View,
) -> View {
    let (rows, columns) = (table.shape[0], elements(&table.shape[1..]));
    let terms = builder.reshape(terms, &[elements(&indices.shape), columns]);
    let operands = [builder.storable(indices, index_type), builder.storable(&terms, builder.dtype)];
    let sums = builder.add(Op::ScatterRows, operands, &[rows, columns]);
    let sums = builder.reshape(&sums, &table.shape);
    if builder.is_constant(table, 0.0) { sums } else { builder.binary(Binary::Add, table, &sums) }
}

/// Pieces of one shape, joined along `axis` into `shape`.
pub fn cat(builder: &mut Builder, pieces: &[View], axis: usize, shape: &[usize]) -> View {
    let mut stacked = pieces.iter().map(|piece| piece.clone().stack(axis, pieces.len())).enumerate();
    let (_, mut joined) = stacked.next().expect("there is a piece");
    let position = builder.position(&joined.shape, axis);
    for (number, piece) in stacked {
        let number = builder.constant(number as f32, &joined.shape);
        let is_in_piece = builder.binary(Binary::Equal, &position, &number);
        joined = builder.select(&is_in_piece, &piece, &joined);
    }
    builder.reshape(&joined, shape)
}

/// Ones with this probability, which is rounded to the generator's steps, and zeros.
pub fn bernoulli(builder: &mut Builder, key: &View, probability: f64, shape: &[usize]) -> View {
    let numbers = builder.add(Op::Random, [key.clone()], shape);
    let threshold =
        builder.scalar(Scalar::Known((probability * f64::from(random::RANGE)).round() as f32), shape);
    builder.binary(Binary::Less, &numbers, &threshold)
}

/// A product of `operands`, which lie in memory.
pub fn product(builder: &mut Builder, kind: Product, operands: &[View], shape: &[usize]) -> View {
    builder.add(Op::Product { kind, origin: builder.origin }, operands.iter().cloned(), shape)
}

/// A convolution of `operands`, which lie in memory, with a bias for each channel.
pub fn convolution(
    builder: &mut Builder,
    geometry: &Geometry,
    operands: &[View; 2],
    bias: Option<&View>,
    shape: &[usize],
) -> View {
    let product = product(builder, Product::Convolution(Arc::new(geometry.clone())), operands, shape);
    let Some(bias) = bias else { return product };
    let bias = (2..shape.len()).fold(bias.clone(), |bias, _| bias.stack(1, 1));
    builder.binary(Binary::Add, &product, &bias.expand(shape))
}
