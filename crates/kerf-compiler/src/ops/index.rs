//! Reading a tensor at computed places.

use crate::ir::{Builder, Op, Shape, Size, View, position_type, strides::Map};
use kerf_core::expr::Binary;

/// The elements of `x` that `indices` name along `axes`, or `fill` where one is out of range. The indices have the result's
/// shape, and the other axes of `x` line up with the last ones of that.
pub fn load(builder: &mut Builder, x: &View, axes: &[usize], indices: &[View], fill: f32) -> View {
    let (x, full) = (builder.stored(x), &indices[0].shape);
    let stride = |axis: usize| {
        let own = (axis + x.shape.len()).checked_sub(full.len()).filter(|own| !axes.contains(own));
        own.map_or(Size::ZERO, |own| x.map.strides[own])
    };
    let varies = |axis: usize| stride(axis) > 0 || indices.iter().any(|index| index.varies(axis));
    let shape: Shape =
        (0..full.len()).map(|axis| if varies(axis) { full[axis] } else { Size::ONE }).collect();
    let source = View {
        value: x.value,
        shape: shape.iter().copied().chain(axes.iter().map(|&axis| x.shape[axis])).collect(),
        map: Map {
            strides: (0..full.len())
                .map(stride)
                .chain(axes.iter().map(|&axis| x.map.strides[axis]))
                .collect(),
            ..x.map
        },
    };
    let indices = indices.iter().map(|index| View { shape: shape.clone(), ..index.clone() });
    let (op, operands) = (Op::Load { fill: fill.to_bits() }, [source].into_iter().chain(indices));
    builder.with_dtype(builder.graph[&x].dtype, |builder| builder.add(op, operands, &shape)).expand(full)
}

/// `indices` has the result's shape, which may be shorter than that of `x` along any axis.
pub fn gather(builder: &mut Builder, x: &View, indices: &View, axis: usize) -> View {
    let others = (0..x.shape.len()).filter(|&other| other != axis);
    let x = others.fold(x.clone(), |x, other| x.narrow(other, 0, indices.shape[other], 1));
    load(builder, &x, &[axis], std::slice::from_ref(indices), 0.0)
}

/// A line of `indices` along `axis` of `shape`.
pub fn along(indices: &View, shape: &[Size], axis: usize) -> View {
    shape[axis + 1..]
        .iter()
        .fold(indices.clone(), |line, &extent| {
            let last = line.shape.len();
            line.stack(last, extent)
        })
        .expand(shape)
}

/// The last axis of `indices` holds a place along each of the first axes of `x`.
pub fn gather_nd(builder: &mut Builder, x: &View, indices: &View, shape: &[Size]) -> View {
    let places = Vec::from_iter(coordinates(indices).map(|place| {
        shape[place.shape.len()..].iter().fold(place, |place, &extent| {
            let last = place.shape.len();
            place.stack(last, extent)
        })
    }));
    load(builder, x, &Vec::from_iter(0..places.len()), &places, 0.0)
}

/// Each element of the last axis of `indices`, without that axis.
pub(super) fn coordinates(indices: &View) -> impl Iterator<Item = View> {
    let last = indices.shape.len() - 1;
    let others = Vec::from_iter(0..last);
    (0..indices.shape[last].fixed())
        .map(move |place| indices.clone().narrow(last, place, 1, 1).permute(&others))
}

/// `x` reversed along `axes`.
pub fn flip(builder: &mut Builder, x: &View, axes: &[usize]) -> View {
    let axes = Vec::from_iter((0..x.shape.len()).filter(|axis| axes.contains(axis) && x.varies(*axis)));
    let reversed = |&axis: &usize| {
        let position = builder.position(&x.shape, axis);
        let last = builder.size_like(&position, x.shape[axis] - 1);
        builder.binary(Binary::Sub, &last, &position)
    };
    let indices = Vec::from_iter(axes.iter().map(reversed));
    if axes.is_empty() { x.clone() } else { load(builder, x, &axes, &indices, 0.0) }
}

/// True at the one position of each line along `axis` that `index` names.
pub fn one_hot(builder: &mut Builder, index: &View, shape: &[Size], axis: usize) -> View {
    let position = builder.position(shape, axis);
    let index = as_place(builder, index, shape[axis]);
    builder.binary(Binary::Equal, &position, &index.expand(shape))
}

/// `index` in the arithmetic of positions along an axis of `extent`. One that does not fit becomes negative.
pub(crate) fn as_place(builder: &mut Builder, index: &View, extent: Size) -> View {
    let arithmetic = position_type(extent);
    let (own, place) = (builder.graph[index].arithmetic, builder.convert(index, arithmetic));
    if own.size() <= arithmetic.size() {
        return place;
    }
    let back = builder.convert(&place, own);
    let fits = builder.binary(Binary::Equal, &back, index);
    or_outside(builder, &fits, &place)
}

/// `index` where `holds`, and elsewhere one that is out of range.
pub(super) fn or_outside(builder: &mut Builder, holds: &View, index: &View) -> View {
    let outside = builder.number_like(index, -1);
    builder.select(holds, index, &outside)
}

/// Whether a signed `index` is in `0..extent`. A negative one is a large unsigned one.
pub(crate) fn is_below(builder: &mut Builder, index: &View, extent: Size) -> View {
    let unsigned = builder.convert(index, builder.graph[index].arithmetic.with_sign(false));
    builder.with_size(Binary::Less, &unsigned, extent)
}

/// `index`, moved into `0..extent`.
pub(super) fn clamped(builder: &mut Builder, index: &View, extent: Size) -> View {
    let raised = builder.with_number(Binary::Max, index, 0);
    builder.with_size(Binary::Min, &raised, extent - 1)
}
