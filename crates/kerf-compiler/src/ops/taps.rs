//! Reducing over the *taps* of a window: the few elements that each result of a pool or an interpolation comes from.

use crate::ir::{Builder, Shape, Size, View, strides::constant};
use kerf_core::{DType, Dims, host::position};
use kerf_nn::Reduction;

/// Up to this many taps are written out, so that later work can fuse with their result.
const MAX_UNROLLED: usize = 9;

/// One of the last axes of a result.
pub(super) struct Place {
    pub position: View,
    /// The number of the tap along it.
    pub tap: View,
}

/// The reduction of `term` over `counts` taps along the last axes of `shape`. A term may get further axes in front.
pub(super) fn over_taps(
    builder: &mut Builder,
    reduction: Reduction,
    counts: &[usize],
    shape: &[Size],
    term: impl Fn(&mut Builder, &[Place]) -> View,
) -> View {
    let at = |builder: &mut Builder, shape: &[Size], tap: &dyn Fn(&mut Builder, usize) -> View| {
        let place = |axis| Place {
            position: builder.position(shape, shape.len() - counts.len() + axis),
            tap: tap(builder, axis),
        };
        let places = Vec::from_iter((0..counts.len()).map(place));
        term(builder, &places)
    };
    let taps: usize = counts.iter().product();
    if taps > MAX_UNROLLED {
        let domain = [&constant(counts), shape].concat();
        let terms = at(builder, &domain, &|builder, axis| builder.position(&domain, axis));
        let kept: Shape = counts.iter().map(|_| Size::ONE).chain(shape.iter().copied()).collect();
        let reduced = builder.reduce(reduction, &terms, &kept);
        return builder.reshape(&reduced, shape);
    }
    let mut total = None;
    for taps in (0..taps).map(|tap| position(counts, tap)) {
        let term = at(builder, shape, &|builder, axis| builder.integer(DType::I32, taps[axis] as i64, shape));
        total = Some(total.map_or(term.clone(), |total| builder.binary(reduction.function(), &total, &term)));
    }
    total.expect("a window has a tap")
}

/// The last `count` axes of `x`.
pub(super) fn last_axes(x: &View, count: usize) -> Dims {
    (x.shape.len() - count..x.shape.len()).collect()
}
