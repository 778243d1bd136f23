//! Tensors that are put together from pieces.

use super::index::{clamped, is_below, load, or_outside};
use crate::ir::{Builder, Input, Op, Size, Span, View, strides::elements};
use kerf_core::{
    Dims,
    expr::{Binary, Integral, Unary},
};

/// What lies beyond a tensor's edge.
#[expect(clippy::large_enum_variant, reason = "it is only an argument")]
pub enum Padding {
    Fill(View),
    Reflect,
    Edge,
}

/// `pieces`, end to end along `axis`.
pub fn cat(builder: &mut Builder, pieces: &[View], axis: usize) -> View {
    if let [piece] = pieces {
        return piece.clone();
    }
    let mut shape = pieces[0].shape.clone();
    shape[axis] = pieces.iter().map(|piece| piece.shape[axis]).sum();
    builder.add(Op::Cat { axis }, pieces.iter().cloned(), &shape)
}

/// `base`, with `piece` in the place of `spans`. `is_last_use` says that the caller gives `base` up.
pub fn assign(builder: &mut Builder, base: &View, piece: &View, spans: &[Span], is_last_use: bool) -> View {
    let partial = partial_axes(&base.shape, &piece.shape);
    // A kernel cannot walk a part whose last step reaches past the end of its axis.
    let has_whole_steps = partial
        .iter()
        .all(|&axis| piece.shape[axis] == 1 || piece.shape[axis] * spans[axis].step <= base.shape[axis]);
    match partial[..] {
        [] => piece.clone(),
        _ if is_last_use && has_whole_steps && is_writable(builder, base) => {
            builder.add(Op::Assign(spans.into()), [base.clone(), piece.clone()], &base.shape)
        }
        [axis] if spans[axis].step == 1 => {
            let (start, end) = (spans[axis].start, spans[axis].start + piece.shape[axis]);
            let rest =
                |from: Size, to: Size| (from < to).then(|| base.clone().narrow(axis, from, to - from, 1));
            let pieces = [rest(Size::ZERO, start), Some(piece.clone()), rest(end, base.shape[axis])];
            cat(builder, &Vec::from_iter(pieces.into_iter().flatten()), axis)
        }
        _ => embed(builder, base, piece, spans),
    }
}

/// `base`, which the caller gives up, with `piece` at the place along `axis` that `index` names. It is `None` unless that
/// is one place, and the rest of `base` can stay where it is. The index has the piece's shape.
pub fn assign_at(
    builder: &mut Builder,
    base: &View,
    piece: &View,
    index: &View,
    axis: usize,
) -> Option<View> {
    let is_one_place = partial_axes(&base.shape, &piece.shape)[..] == [axis] && piece.shape[axis] == 1;
    let is_uniform = index.shape == piece.shape && (0..index.shape.len()).all(|axis| !index.varies(axis));
    (is_one_place && is_uniform && is_writable(builder, base)).then(|| {
        let spans = vec![Span { start: Size::ZERO, step: 1 }; base.shape.len()];
        builder.add(Op::Assign(spans.into()), [base.clone(), piece.clone(), index.clone()], &base.shape)
    })
}

/// Whether `base` is all of a buffer that a program may change.
fn is_writable(builder: &Builder, base: &View) -> bool {
    let value = &builder.graph[base];
    let is_own = match &value.op {
        Op::Input(Input { layout: Some(layout), owner: None, .. }) => {
            layout.is_nested(&value.shape) && layout.reach(&value.shape) == elements(&value.shape)
        }
        op => matches!(op, Op::Assign(_)),
    };
    is_own && value.dtype == builder.dtype && *base == builder.graph.whole(base.value)
}

/// `x` with `before` elements ahead of it along each axis, in a tensor of `shape`.
pub fn pad(builder: &mut Builder, x: &View, before: &[Size], shape: &[Size], padding: &Padding) -> View {
    let axes = partial_axes(shape, &x.shape);
    if axes.is_empty() {
        return x.clone();
    }
    if let Padding::Fill(fill) = padding {
        return embed(builder, fill, x, &Vec::from_iter(before.iter().map(|&start| Span { start, step: 1 })));
    }
    let index = |&axis: &usize| {
        let position = builder.position(shape, axis);
        let place = builder.with_size(Binary::Sub, &position, before[axis]);
        if matches!(padding, Padding::Edge) {
            return clamped(builder, &place, x.shape[axis]);
        }
        // The distance from the last element, once the start has reflected.
        let (last, reflected) =
            (builder.size_like(&place, x.shape[axis] - 1), builder.unary(Unary::Abs, &place));
        let ahead = builder.binary(Binary::Sub, &last, &reflected);
        let distance = builder.unary(Unary::Abs, &ahead);
        builder.binary(Binary::Sub, &last, &distance)
    };
    let indices = Vec::from_iter(axes.iter().map(index));
    load(builder, x, &axes, &indices, 0.0)
}

fn partial_axes(whole: &[Size], piece: &[Size]) -> Dims {
    (0..whole.len()).filter(|&axis| whole[axis] != piece[axis]).collect()
}

/// The same as [`assign`], as an expression.
fn embed(builder: &mut Builder, base: &View, piece: &View, spans: &[Span]) -> View {
    let axes = partial_axes(&base.shape, &piece.shape);
    let index = |&axis: &usize| {
        let (position, Span { start, step }) = (builder.position(&base.shape, axis), spans[axis]);
        let offset = builder.with_size(Binary::Sub, &position, start);
        if step == 1 {
            return offset;
        }
        let step = builder.number_like(&offset, step as i64);
        let (index, rest) =
            (builder.binary(Binary::Div, &offset, &step), builder.integral(Integral::Rem, &offset, &step));
        let is_on_a_step = builder.not(&rest);
        or_outside(builder, &is_on_a_step, &index)
    };
    let indices = Vec::from_iter(axes.iter().map(index));
    let is_loaded = axes.iter().any(|&axis| piece.varies(axis));
    let inner =
        if is_loaded { load(builder, piece, &axes, &indices, 0.0) } else { piece.expand(&base.shape) };
    if is_loaded && builder.is_zero(base) {
        return inner;
    }
    axes.iter().zip(&indices).fold(inner, |inner, (&axis, index)| {
        let is_inside = is_below(builder, index, piece.shape[axis]);
        builder.select(&is_inside, &inner, base)
    })
}
