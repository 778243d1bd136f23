//! Joining the groups of a few channels in a weight's gradient, so that they fill a tile.
//!
//! Several groups become one, whose gradient has theirs along its diagonal. The other directions cannot do this with a
//! weight that has zeros between its groups: a zero times another group's infinity would be NaN. The halo kernel takes them.

use crate::{
    ir::{Builder, Geometry, Graph, Op, Product, Shape, Size, View, rewrite, strides::Map},
    ops,
    target::Target,
};
use kerf_gemm::Direction;
use std::sync::Arc;

/// The most channels of a joined group.
const CHANNELS: usize = 32;

pub fn run(graph: &Graph, target: &Target) -> Graph {
    rewrite(graph, |rewriter, value| {
        let (operands, weight) = (rewriter.operands(value), &value.shape);
        if let Op::Product { kind: Product::Convolution(geometry), .. } = &value.op
            && geometry.direction == Direction::WeightGradient
            && target.fuses
            && !weight.contains(&Size::ZERO)
            && let Some(joined) = joined(weight, geometry.groups)
        {
            let wider = Geometry { groups: geometry.groups / joined, ..Geometry::clone(geometry) };
            let mut shape = weight.clone();
            shape[1] *= joined;
            let wide =
                ops::product(&mut rewriter.new, Product::Convolution(Arc::new(wider)), &operands, &shape);
            return diagonal(&mut rewriter.new, &wide, weight, geometry.groups, joined);
        }
        rewriter.rebuild(value, operands)
    })
}

/// How many groups become one. One channel in each group is the depthwise kernel's.
fn joined(weight: &[Size], groups: usize) -> Option<usize> {
    let widest = Some(weight[1].hint().max(weight[0].hint() / groups)).filter(|&widest| widest > 1)?;
    (2..=CHANNELS / widest).rfind(|&joined| groups.is_multiple_of(joined))
}

fn diagonal(builder: &mut Builder, wide: &View, weight: &[Size], groups: usize, joined: usize) -> View {
    // The axes are the new groups, the old groups of the outputs, their channels, the same two of the inputs, and the taps.
    let outer = [Size::new(groups / joined), Size::new(joined), weight[0] / groups, Size::new(joined)];
    let mut shape = Shape::from_iter(outer.into_iter().chain(weight[1..].iter().copied()));
    let mut strides = Map::dense(&shape).strides;
    strides[1] = strides[1] + strides[3];
    shape[3] = Size::ONE;
    let copy = builder.copy(&View { value: wide.value, map: Map::new(&shape, &strides), shape });
    builder.reshape(&copy, weight)
}
