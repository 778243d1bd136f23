//! Reductions, and operations that pick elements by their positions, as values.

use super::{Scalar, Source, View, values::Values};
use crate::{
    operation::Fold,
    strides::{Map, elements},
};
use kerf_core::{
    DType,
    expr::{Binary, Node, Unary},
};
use kerf_nn::{Reduction, random};

/// An f32 holds every position up to this.
pub const MAX_POSITION: usize = 1 << 24;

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
    let reduced = values.reduce(reduction, &terms, shape);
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
        let (is_extreme, is_number) =
            (values.binary(Binary::Equal, x, &extreme.expand(&x.shape)), values.binary(Binary::Equal, x, x));
        let if_extreme = values.select(&is_extreme, &position, &none);
        values.select(&is_number, &if_extreme, &position)
    });
    values.reduce(Reduction::Min, &candidates, &extreme.shape)
}

/// One element of each line along `axis`, as a sum, so that `x` need not be stored.
pub fn gather(values: &mut Values, x: &View, indices: &View, axis: usize) -> View {
    // Picking first spares a pass along the lines, since `x` may need their maximum or their sum.
    if let Some((node, operands, 1)) = function_along(values, x, axis) {
        let pick = |operand: &View| match operand.map.strides[axis] {
            0 => operand.clone().narrow(axis, 0, 1, 1),
            _ => gather(values, operand, indices, axis),
        };
        let picked: Vec<_> = operands.iter().map(pick).collect();
        return values.apply(node, &picked.iter().collect::<Vec<_>>());
    }
    let (is_named, zero) = (is_named(values, indices, &x.shape, axis), values.constant(0.0, &x.shape));
    let picked = values.select(&is_named, x, &zero);
    values.reduce(Reduction::Sum, &picked, &indices.shape)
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

/// If `x` is all of a function's values: that function, its operands, and how many of them vary along `axis`.
fn function_along(values: &Values, x: &View, axis: usize) -> Option<(Node, Vec<View>, usize)> {
    let value = &values.graph.values[x.value];
    let Source::Apply { node, operands, .. } = &value.source else { return None };
    let varying = operands
        .iter()
        .filter(|operand| operand.map.strides.get(axis).is_some_and(|&stride| stride > 0))
        .count();
    (*x == values.graph.whole(x.value) && !value.is_pinned).then(|| (*node, operands.to_vec(), varying))
}

/// The sum over one axis of lines that have one number at an index and another elsewhere, as the gradient of a gather
/// has. It needs no pass along them. Burn leaves an index outside its line undefined.
fn sum_of_scattered(values: &mut Values, x: &View, shape: &[usize]) -> Option<View> {
    let mut axes = (0..shape.len()).filter(|&axis| shape[axis] != x.shape[axis]);
    let axis = axes.next().filter(|_| axes.next().is_none())?;
    let [named, others] = two_valued(values, x, axis)?;
    let count = values.scalar(Scalar::Known((x.shape[axis] - 1) as f32), shape);
    let rest = values.binary(Binary::Mul, &others, &count);
    Some(values.binary(Binary::Add, &named, &rest))
}

/// What each line of `x` has at its index, and elsewhere.
fn two_valued(values: &mut Values, x: &View, axis: usize) -> Option<[View; 2]> {
    let line = x.clone().narrow(axis, 0, 1, 1);
    let (node, operands, varying) = function_along(values, x, axis)?;
    if values.one_hot.get(&x.value) == Some(&axis) {
        return Some([1.0, 0.0].map(|truth| values.constant(truth, &line.shape)));
    }
    (varying == 1).then_some(())?;
    let both = |operand: &View| match operand.map.strides[axis] {
        0 => Some([(); 2].map(|()| operand.clone().narrow(axis, 0, 1, 1))),
        _ => two_valued(values, operand, axis),
    };
    let operands = operands.iter().map(both).collect::<Option<Vec<_>>>()?;
    Some([0, 1].map(|side| values.apply(node, &operands.iter().map(|both| &both[side]).collect::<Vec<_>>())))
}
