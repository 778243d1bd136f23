//! A graph for one call alone, which can be read without adding a guard.

use super::{
    graph::Graph,
    op::{Input, Op, Scalar, Span},
    strides::Map,
};
use kerf_size::{Size, Sizes};

impl Graph {
    /// The same graph, with each size a constant of its value in `sizes`.
    pub fn at(&self, sizes: &Sizes) -> Self {
        let one = |size: &mut Size| *size = Size::new(sizes.of(*size));
        let map = |map: &mut Map| map.strides.iter_mut().chain([&mut map.offset]).for_each(one);
        let mut graph = self.clone();
        for value in &mut graph.values {
            value.shape.iter_mut().for_each(one);
            map(&mut value.layout);
            for operand in &mut value.operands {
                operand.shape.iter_mut().for_each(one);
                map(&mut operand.map);
            }
            match &mut value.op {
                Op::Input(Input { layout, bytes, .. }) => {
                    layout.iter_mut().for_each(map);
                    one(bytes);
                }
                Op::Result { layout, .. } => layout.iter_mut().for_each(map),
                Op::Scalar(Scalar::Size(size) | Scalar::Count(size))
                | Op::Sort { limit: size }
                | Op::Join { bytes: size }
                | Op::Part { bytes: size }
                | Op::Take { bytes: size } => one(size),
                Op::Assign(spans) => {
                    *spans = spans
                        .iter()
                        .map(|&span| Span { start: sizes.of(span.start).into(), ..span })
                        .collect();
                }
                _ => {}
            }
        }
        graph
    }
}
