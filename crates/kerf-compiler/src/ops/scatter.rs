//! Combining terms with the elements that their indices name. An index out of range changes nothing.
//!
//! A function here gives `None` for more indices or rows than a sort takes.

use super::{
    around,
    index::{as_place, coordinates, is_below, one_hot, or_outside},
};
use crate::ir::{
    Builder, Op, Size, View,
    strides::{Map, elements},
};
use kerf_core::{DType, expr::Binary};
use kerf_nn::{Reduction, Sort};

/// With this few indices for each line, each is compared with the line's positions. That fuses, and needs no sort.
const FEW: usize = 4;

/// How a term meets an element. With `None`, the last term takes its place.
pub type Update = Option<Reduction>;

/// The order of a line of `keys`, as [`Sort`] gives it.
pub(super) fn sort(builder: &mut Builder, keys: &View, limit: Size) -> Option<View> {
    (keys.shape[0].max(limit) <= Sort::MAX).then_some(())?;
    let keys = builder.stored(keys);
    Some(builder.with_dtype(DType::U32, |builder| {
        builder.add(Op::Sort { limit }, [keys.clone()], &[Size::new(2), keys.shape[0]])
    }))
}

/// `indices` is a line, with a place along `axis` of `table` for each along that of `terms`.
pub fn rows(
    builder: &mut Builder,
    update: Update,
    table: &View,
    indices: &View,
    terms: &View,
    axis: usize,
) -> Option<View> {
    let shape = [elements(&table.shape[..axis]), table.shape[axis], elements(&table.shape[axis + 1..])];
    let mut operands = vec![sort(builder, indices, shape[1])?, around(builder, terms, axis)];
    if !builder.is_zero(table) {
        operands.push(around(builder, table, axis));
    }
    let updated = builder.add(Op::Scatter(update), operands, &shape);
    Some(builder.reshape(&updated, &table.shape))
}

/// `indices` has a place along `axis` for each term.
pub fn each(
    builder: &mut Builder,
    update: Update,
    x: &View,
    indices: &View,
    terms: &View,
    axis: usize,
) -> Option<View> {
    let terms =
        (0..x.shape.len()).fold(terms.clone(), |terms, axis| terms.narrow(axis, 0, indices.shape[axis], 1));
    let others = || (0..x.shape.len()).filter(|&other| other != axis);
    let has_every_line = others().all(|other| indices.shape[other] == x.shape[other]);
    if has_every_line && indices.shape[axis] <= FEW {
        let once = |x: View, place: usize| {
            let [index, term] = [indices, &terms].map(|all| all.clone().narrow(axis, place, 1, 1));
            let (is_named, term) = (one_hot(builder, &index, &x.shape, axis), term.expand(&x.shape));
            let updated = match update {
                Some(Reduction::Sum) if builder.is_zero(&x) => term,
                Some(reduction) => builder.binary(reduction.function(), &x, &term),
                None => term,
            };
            builder.select(&is_named, &updated, &x)
        };
        return Some((0..indices.shape[axis].fixed()).fold(x.clone(), once));
    }
    if has_every_line && others().all(|other| !indices.varies(other)) {
        return rows(builder, update, x, &indices.permute(&[axis]), &terms, axis);
    }
    let places = (0..x.shape.len())
        .map(|other| if other == axis { indices.clone() } else { builder.position(&indices.shape, other) });
    let places = Vec::from_iter(places);
    at_places(builder, update, x, &places, &terms)
}

/// The last axis of `indices` holds a place along each of the first axes of `x`.
pub fn nd(builder: &mut Builder, update: Update, x: &View, indices: &View, terms: &View) -> Option<View> {
    at_places(builder, update, x, &Vec::from_iter(coordinates(indices)), terms)
}

/// `places` has an index for each of the first axes of `x`. Those axes become one, whose rows the indices name.
fn at_places(builder: &mut Builder, update: Update, x: &View, places: &[View], terms: &View) -> Option<View> {
    let (indexed, rest) = x.shape.split_at(places.len());
    (elements(indexed) <= i32::MAX as usize).then_some(())?;
    let strides = Map::dense(indexed).strides;
    let (mut row, mut tests) = (builder.integer(DType::I32, 0, &places[0].shape), Vec::new());
    for (axis, place) in places.iter().enumerate() {
        let is_position = matches!(builder.graph[place].op, Op::Position)
            && builder.graph[place].elements() <= indexed[axis];
        let place = as_place(builder, place, indexed[axis]);
        tests.extend((!is_position).then(|| is_below(builder, &place, indexed[axis])));
        let distance = builder.with_size(Binary::Mul, &place, strides[axis]);
        row = builder.binary(Binary::Add, &row, &distance);
    }
    let row = tests.iter().fold(row, |row, is_inside| or_outside(builder, is_inside, &row));
    let (count, line) = (elements(&row.shape), elements(rest));
    let (table, indices, terms) = (
        builder.reshape(x, &[elements(indexed), line]),
        builder.reshape(&row, &[count]),
        builder.reshape(terms, &[count, line]),
    );
    let updated = rows(builder, update, &table, &indices, &terms, 0)?;
    Some(builder.reshape(&updated, &x.shape))
}
