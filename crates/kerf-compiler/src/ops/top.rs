//! The places of the largest elements. NaN is the largest, and the first of equal elements comes first.

use super::{index::load, index_of, scatter::sort, slice::cat};
use crate::ir::{Builder, Size, View, strides::elements};
use kerf_core::{
    DType, Dims,
    expr::{Binary, Integral, Node},
};
use kerf_nn::Reduction;

/// Up to this many are found one after another, which reads the tensor a few times. For more, it is sorted.
const FEW: usize = 16;

/// Of the `count` largest along `axis` of `x`, a tensor of `dtype`. `None` if they need a sort that does not fit 32 bits.
pub fn top_indices(builder: &mut Builder, x: &View, dtype: DType, axis: usize, count: Size) -> Option<View> {
    let keys = if builder.graph[x].is_integer() {
        x.clone()
    } else {
        let rounded = builder.round(x, dtype);
        builder.pin(&rounded);
        builder.apply(Node::Rank(0), &[rounded])
    };
    if count <= FEW {
        Some(in_turn(builder, &keys, axis, count.fixed()))
    } else {
        sorted(builder, &keys, dtype, axis, count)
    }
}

fn in_turn(builder: &mut Builder, keys: &View, axis: usize, count: usize) -> View {
    let (mut line, arithmetic) = (keys.shape.clone(), builder.graph[keys].arithmetic);
    line[axis] = Size::ONE;
    let (position, lowest) =
        (builder.position(&keys.shape, axis), builder.number_like(keys, *arithmetic.range().start() as i64));
    let none = builder.size_like(&position, keys.shape[axis]);
    let mut best = builder.reduce(Reduction::Max, keys, &line);
    let mut places = vec![index_of(builder, keys, &best, axis)];
    while places.len() < count {
        let [last_key, last_place] = [&best, &places[places.len() - 1]].map(|last| last.expand(&keys.shape));
        let (is_equal, is_smaller) =
            (builder.binary(Binary::Equal, keys, &last_key), builder.binary(Binary::Less, keys, &last_key));
        let is_later = builder.binary(Binary::Less, &last_place, &position);
        let remains = builder.select(&is_equal, &is_later, &is_smaller);
        let (rest, open) =
            (builder.select(&remains, keys, &lowest), builder.select(&remains, &position, &none));
        best = builder.reduce(Reduction::Max, &rest, &line);
        let candidates = super::place_if_extreme(builder, keys, &best, &open, &none);
        places.push(builder.reduce(Reduction::Min, &candidates, &line));
    }
    builder.with_dtype(builder.graph[&position].dtype, |builder| cat(builder, &places, axis))
}

/// All elements are sorted by their keys, and then by their lines, which keeps that order within a line.
fn sorted(builder: &mut Builder, keys: &View, dtype: DType, axis: usize, count: Size) -> Option<View> {
    let (arithmetic, rank, length) = (builder.graph[keys].arithmetic, keys.shape.len(), keys.shape[axis]);
    (arithmetic.size() == 4).then_some(())?;
    let mut axes: Dims = (0..rank).collect();
    axes.swap(axis, rank - 1);
    let keys = keys.permute(&axes);
    // As an unsigned number, this falls where the key rises.
    let highest = builder.number_like(&keys, *arithmetic.range().end() as i64);
    let flipped = builder.integral(Integral::Xor, &keys, &highest);
    let flipped = builder.convert(&flipped, DType::U32);
    let unused_bits = match dtype {
        DType::BF16 => 16,
        DType::F16 => 13,
        _ => 0,
    };
    let shift = builder.number_like(&flipped, unused_bits);
    let short = builder.integral(Integral::ShiftRight, &flipped, &shift);

    let order = |builder: &mut Builder, keys: &View, limit: Size| {
        let line = builder.reshape(keys, &[elements(&keys.shape)]);
        Some(sort(builder, &line, limit)?.narrow(0, 1, 1, 1).permute(&[1]))
    };
    let mut items = order(builder, &short, Size::new((u32::MAX >> unused_bits) as usize))?;
    let (lines, divisor) = (elements(&keys.shape) / length, builder.size_like(&items, length));
    if lines > 1 {
        let line = builder.binary(Binary::Div, &items, &divisor);
        let by_line = order(builder, &line, lines)?;
        items = load(builder, &items, &[0], &[by_line], 0.0);
    }
    let places = builder.integral(Integral::Rem, &items, &divisor);
    Some(builder.reshape(&places, &keys.shape).narrow(rank - 1, 0, count, 1).permute(&axes))
}
