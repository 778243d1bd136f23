//! Reductions, and operations that pick elements by their positions, as values.

use super::{Scalar, Source, Value, View, values::Values};
use crate::{
    operation::Fold,
    strides::{Map, elements},
};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use kerf_nn::{Reduction, random};

/// An f32 holds every position up to this.
pub const MAX_POSITION: usize = 1 << 24;
/// The most functions that a gather or a sum is moved past. A longer search would make a long program quadratic.
const MAX_CHAIN: usize = 32;

/// `x` folded over the axes that `shape` lacks.
pub fn fold(values: &mut Values, fold: Fold, x: &View, dtype: DType, shape: &[usize]) -> View {
    if fold == Fold::Sum
        && let Some(sum) = sum_of_scattered(values, x, shape)
    {
        return sum;
    }
    let (reduction, terms) = match fold {
        Fold::Sum | Fold::Mean => (Reduction::Sum, x.clone()),
        Fold::Product => (Reduction::Product, x.clone()),
        Fold::Max => (Reduction::Max, x.clone()),
        Fold::Min => (Reduction::Min, x.clone()),
        Fold::MaxAbs => (Reduction::Max, values.unary(Unary::Abs, x)),
        Fold::Any | Fold::All => {
            let rounded = values.round(x, dtype);
            (if fold == Fold::Any { Reduction::Min } else { Reduction::Max }, values.not(&rounded))
        }
    };
    if matches!(fold, Fold::Max | Fold::Min) {
        values.pin(x);
    }
    // A mean's sum is no tensor of the program, and may be too large for its type.
    let wide = if fold == Fold::Mean { DType::F32 } else { values.dtype };
    let reduced = values.with_dtype(wide, |values| values.reduce(reduction, &terms, shape));
    match fold {
        Fold::Mean => {
            let count = values.scalar(Scalar::Known((elements(&x.shape) / elements(shape)) as f32), shape);
            values.binary(Binary::Div, &reduced, &count)
        }
        Fold::Any | Fold::All => values.not(&reduced),
        _ => reduced,
    }
}

/// The first position along `axis` at which `x` is `extreme`, or NaN.
pub fn index_of(values: &mut Values, x: &View, extreme: &View, axis: usize) -> View {
    let candidates = values.with_dtype(DType::F32, |values| {
        let (position, none) = (values.position(&x.shape, axis), values.constant(f32::INFINITY, &x.shape));
        let (is_extreme, is_nan) =
            (values.binary(Binary::Equal, x, &extreme.expand(&x.shape)), values.unary(Unary::IsNan, x));
        let if_extreme = values.select(&is_extreme, &position, &none);
        values.select(&is_nan, &position, &if_extreme)
    });
    values.reduce(Reduction::Min, &candidates, &extreme.shape)
}

/// One element of each line along `axis`, as a sum, so that `x` need not be stored.
pub fn gather(values: &mut Values, x: &View, indices: &View, axis: usize) -> View {
    // Picking first spares a pass along the lines, since `x` may need their maximum or their sum.
    let (chain, x) = Chain::behind(values, x, axis);
    let (is_named, zero) = (is_named(values, indices, &x.shape, axis), values.constant(0.0, &x.shape));
    let terms = values.select(&is_named, &x, &zero);
    let dtype = values.graph.values[x.value].dtype;
    let picked = values.with_dtype(dtype, |values| values.reduce(Reduction::Sum, &terms, &indices.shape));
    chain.applied_to(values, picked)
}

/// `x`, with a term added to one element of each line along `axis`.
pub fn scatter(values: &mut Values, x: &View, indices: &View, terms: &View, axis: usize) -> View {
    let (is_named, terms) = (is_named(values, indices, &x.shape, axis), terms.expand(&x.shape));
    let sums = if values.is_constant(x, 0.0) { terms } else { values.binary(Binary::Add, x, &terms) };
    values.select(&is_named, &sums, x)
}

/// Pieces of one shape, joined along `axis`.
pub fn cat(values: &mut Values, pieces: &[View], axis: usize, shape: &[usize]) -> View {
    let mut stacked = pieces.iter().map(|piece| piece.clone().stack(axis, pieces.len())).enumerate();
    let (_, mut joined) = stacked.next().expect("Burn joins one tensor at least");
    let position = values.position(&joined.shape, axis);
    for (number, piece) in stacked {
        let number = values.constant(number as f32, &joined.shape);
        let is_its = values.binary(Binary::Equal, &position, &number);
        joined = values.select(&is_its, &piece, &joined);
    }
    if !pieces.iter().any(|piece| piece.map.has_channels_last()) {
        return values.reshape(&joined, shape);
    }
    // The next convolution then reads it in place.
    let layout = Map::channels_last(shape);
    let mut stacked = layout.clone();
    stacked.split(axis, pieces[0].shape[axis]);
    let copy =
        values.add(Source::Copy(joined.clone()), &joined.shape, Map::new(&joined.shape, &stacked.strides));
    View { value: copy.value, shape: shape.into(), map: layout }
}

/// `a x b` as element-wise work, for a `b` of a few elements.
pub fn small_product(values: &mut Values, [a, b]: &[View; 2], shape: &[usize]) -> View {
    let (rows, columns) = (shape.len() - 2, shape.len() - 1);
    let product = |values: &mut Values, k| {
        let [a, b] =
            [(a, columns), (b, rows)].map(|(side, axis)| side.clone().narrow(axis, k, 1, 1).expand(shape));
        values.with_dtype(DType::F32, |values| values.binary(Binary::Mul, &a, &b))
    };
    let first = product(values, 0);
    (1..a.shape[columns]).fold(first, |sum, k| {
        let product = product(values, k);
        let dtype = if k + 1 == a.shape[columns] { values.dtype } else { DType::F32 };
        values.with_dtype(dtype, |values| values.binary(Binary::Add, &sum, &product))
    })
}

/// Ones with this probability, which is rounded to the generator's steps.
pub fn bernoulli(values: &mut Values, probability: f64, shape: &[usize]) -> View {
    let words = [random::KEY_WORDS];
    let key = values.with_dtype(DType::F32, |values| values.add(Source::Key, &words, Map::dense(&words)));
    let numbers = values.add(Source::Random(key.value), shape, Map::dense(shape));
    let threshold =
        values.scalar(Scalar::Known((probability * f64::from(random::RANGE)).round() as f32), shape);
    values.binary(Binary::Less, &numbers, &threshold)
}

fn is_named(values: &mut Values, indices: &View, shape: &[usize], axis: usize) -> View {
    let position = values.position(shape, axis);
    let is_named = values.binary(Binary::Equal, &position, &indices.expand(shape));
    values.one_hot.insert(is_named.value, axis);
    is_named
}

/// Element-wise functions, from the outermost in. Each has one operand that varies along an axis: the next one's result.
struct Chain {
    links: Vec<Value>,
    axis: usize,
}

impl Chain {
    /// The chain that ends in `x`, and the operand that it starts from.
    fn behind(values: &Values, x: &View, axis: usize) -> (Self, View) {
        let (mut links, mut x) = (Vec::new(), x);
        while links.len() < MAX_CHAIN && values.one_hot.get(&x.value) != Some(&axis) {
            let value = &values.graph.values[x.value];
            let is_function =
                matches!(value.source, Source::Apply { .. }) && *x == values.graph.whole(x.value);
            let mut varying = value.operands().iter().filter(|operand| varies(operand, axis));
            match (is_function && !value.is_pinned && !value.is_kept, varying.next(), varying.next()) {
                (true, Some(operand), None) => x = operand,
                _ => break,
            }
            links.push(value.clone());
        }
        (Self { links, axis }, x.clone())
    }

    /// The same functions of `start`, which has one element for each line.
    fn applied_to(&self, values: &mut Values, start: View) -> View {
        self.links.iter().rev().fold(start, |x, link| {
            let Source::Apply { node, operands, is_coarse } = &link.source else {
                unreachable!("a chain has only functions")
            };
            let narrowed = |operand: &View| {
                if varies(operand, self.axis) {
                    x.clone()
                } else {
                    operand.clone().narrow(self.axis, 0, 1, 1)
                }
            };
            let operands: Vec<_> = operands.iter().map(narrowed).collect();
            let was_coarse = std::mem::replace(&mut values.is_coarse, *is_coarse);
            let result = values
                .with_dtype(link.dtype, |values| values.apply(*node, &operands.iter().collect::<Vec<_>>()));
            values.is_coarse = was_coarse;
            values.graph.values[result.value].needs_snap |= link.needs_snap;
            result
        })
    }
}

fn varies(view: &View, axis: usize) -> bool {
    view.map.strides.get(axis).is_some_and(|&stride| stride > 0)
}

/// The sum over one axis of lines that have one number at an index and another elsewhere, as the gradient of a gather
/// has. It needs no pass along them. Burn leaves an index outside its line undefined.
fn sum_of_scattered(values: &mut Values, x: &View, shape: &[usize]) -> Option<View> {
    let mut axes = (0..shape.len()).filter(|&axis| shape[axis] != x.shape[axis]);
    let axis = axes.next().filter(|_| axes.next().is_none())?;
    let (chain, start) = Chain::behind(values, x, axis);
    if values.one_hot.get(&start.value) != Some(&axis) || start != values.graph.whole(start.value) {
        return None;
    }
    let [named, others] = [1.0, 0.0].map(|truth| {
        let truth = values.constant(truth, shape);
        chain.applied_to(values, truth)
    });
    let count = values.scalar(Scalar::Known((x.shape[axis] - 1) as f32), shape);
    let rest = values.binary(Binary::Mul, &others, &count);
    Some(values.binary(Binary::Add, &named, &rest))
}
