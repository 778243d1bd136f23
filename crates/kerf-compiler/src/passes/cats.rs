//! A `cat` either stays, so that the kernels which make its pieces write them into its buffer, or becomes an expression,
//! so that the kernels which read it fuse with it.

use crate::{
    ir::{Builder, Graph, Op, Size, View, rewrite, strides::hinted_elements},
    ops::{index::load, slice::cat},
    target::Target,
};
use index_vec::index_vec;
use kerf_core::expr::Binary;

/// Every element of an expression reads every piece.
const MAX_SELECTED: usize = 4;
/// Flattening stops here, because each step of a long loop would copy the list.
const MAX_FLATTENED: usize = 256;
/// A shorter run of elements is less than a vector.
const MIN_RUN: usize = 8;

pub fn run(graph: &Graph, _: &Target) -> Graph {
    let mut is_stored = index_vec![false; graph.values.len()];
    for (value, _) in graph.values.iter().zip(graph.needed()).filter(|(_, is_needed)| *is_needed) {
        value.stored_operands().iter().for_each(|operand| is_stored[operand.value] = true);
    }
    let mut ids = graph.values.indices().zip(graph.needed()).filter(|(_, is_needed)| *is_needed);
    rewrite(graph, |rewriter, value| {
        let (pieces, (id, _)) = (rewriter.operands(value), ids.next().expect("each needed value comes once"));
        match value.op {
            Op::Cat { axis }
                if pieces.len() <= MAX_SELECTED
                    && !(is_stored[id] && suits_parts(&rewriter.new.graph, &pieces, axis)) =>
            {
                selected(&mut rewriter.new, &pieces, axis, &value.shape)
            }
            _ => rewriter.rebuild(value, pieces),
        }
    })
}

/// Whether some piece is made by a kernel that can write its part too. A fill would take a launch of its own.
fn suits_parts(graph: &Graph, pieces: &[View], axis: usize) -> bool {
    let is_long = |piece: &View| hinted_elements(&piece.shape[axis..]) >= MIN_RUN;
    let is_made = |piece: &View| graph[piece].is_fusible() || matches!(graph[piece].op, Op::Product { .. });
    pieces.iter().all(|piece| is_long(piece) && !graph[piece].is_virtual()) && pieces.iter().any(is_made)
}

/// The axis is split into *blocks* whose length divides every piece. A piece of one block then needs no load, and a load of
/// another reads whole vectors.
fn selected(builder: &mut Builder, pieces: &[View], axis: usize, shape: &[Size]) -> View {
    let lengths = || pieces.iter().map(|piece| piece.shape[axis]);
    let common = lengths().map(Size::hint).fold(0, num_integer::gcd);
    let block = match pieces[0].shape[axis] {
        first if lengths().all(|length| length == first) => first,
        _ if common >= MIN_RUN && lengths().all(|length| length % MIN_RUN == 0) => Size::new(MIN_RUN),
        _ => Size::ONE,
    };
    let (blocks, mut start, mut joined) = (shape[axis] / block, Size::ZERO, None);
    for mut piece in pieces.iter().cloned() {
        piece.split(axis, block);
        let spread = piece.clone().repeat(axis, blocks);
        let position = builder.position(&spread.shape, axis);
        let elements = if piece.varies(axis) {
            let index = builder.with_size(Binary::Sub, &position, start);
            load(builder, &piece, &[axis], &[index], 0.0)
        } else {
            spread
        };
        joined = Some(joined.map_or(elements.clone(), |earlier| {
            let is_earlier = builder.with_size(Binary::Less, &position, start);
            builder.select(&is_earlier, &earlier, &elements)
        }));
        start += piece.shape[axis];
    }
    builder.reshape(&joined.expect("a cat has pieces"), shape)
}

/// `pieces` end to end, where those that are `cat`s give their own pieces, and neighbours in one value are one piece.
pub(super) fn flattened(builder: &mut Builder, pieces: &[View], axis: usize) -> View {
    let inner = Vec::from_iter(pieces.iter().flat_map(|piece| pieces_of(&builder.graph, piece, axis)));
    let mut merged: Vec<View> = Vec::new();
    for piece in if inner.len() <= MAX_FLATTENED { &inner } else { pieces } {
        match merged.last_mut() {
            Some(last) if let Some(both) = continued(last, piece, axis) => *last = both,
            _ => merged.push(piece.clone()),
        }
    }
    cat(builder, &merged, axis)
}

/// `x + y` as one `cat`, if both are `cat`s along one axis and nowhere both have more than zeros.
pub(super) fn sum(builder: &mut Builder, x: &View, y: &View) -> Option<View> {
    let &Op::Cat { axis } = &builder.graph[x].op else { return None };
    let [mut ours, mut theirs] = [x, y].map(|side| pieces_of(&builder.graph, side, axis));
    if ours.len() < 2 || theirs.len() < 2 || ours.len() + theirs.len() > MAX_FLATTENED {
        return None;
    }
    // Both lists are taken from their ends.
    let mut pieces = Vec::new();
    while let (Some(first), Some(second)) = (ours.last(), theirs.last()) {
        let length = first.shape[axis].min(second.shape[axis]);
        let [first, second] = [&mut ours, &mut theirs].map(|side| {
            let piece = side.pop().expect("it has a last piece");
            let rest = piece.shape[axis] - length;
            side.extend((rest > 0).then(|| piece.clone().narrow(axis, 0, rest, 1)));
            piece.narrow(axis, rest, length, 1)
        });
        pieces.push(if builder.is_zero(&first) {
            second
        } else {
            builder.is_zero(&second).then_some(first)?
        });
    }
    pieces.reverse();
    Some(flattened(builder, &pieces, axis))
}

/// If `view` is a range along the axis of a `cat`, the parts of the pieces in that range. Otherwise the view itself.
fn pieces_of(graph: &Graph, view: &View, axis: usize) -> Vec<View> {
    let (value, whole) = (&graph[view], graph.whole(view.value));
    let is_cat =
        matches!(value.op, Op::Cat { axis: own } if own == axis) && value.shape.len() == view.shape.len();
    if !is_cat || value.is_kept || value.is_pinned {
        return vec![view.clone()];
    }
    let start = view.map.offset / whole.map.strides[axis];
    let (wanted, mut end) = (start..start + view.shape[axis], Size::ZERO);
    if wanted.end > value.shape[axis] || whole.narrow(axis, start, view.shape[axis], 1) != *view {
        return vec![view.clone()];
    }
    let part = |piece: &View| {
        let first = end;
        end += piece.shape[axis];
        let shared = wanted.start.max(first)..wanted.end.min(end);
        (shared.start < shared.end)
            .then(|| piece.clone().narrow(axis, shared.start - first, shared.end - shared.start, 1))
    };
    value.operands.iter().filter_map(part).collect()
}

/// One view of `first` and then `second`, if strides can express that.
fn continued(first: &View, second: &View, axis: usize) -> Option<View> {
    let [before, after] = [first, second].map(|piece| piece.shape[axis]);
    let mut both = first.clone().repeat(axis, before + after);
    both.map.strides[axis] = second.map.offset.checked_sub(first.map.offset)? / before;
    let halves = [both.clone().narrow(axis, 0, before, 1), both.clone().narrow(axis, before, after, 1)];
    (halves[0] == *first && halves[1] == *second && both.map.is_nested(&both.shape)).then_some(both)
}
