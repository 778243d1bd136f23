//! A tensor of the kernels in `kerf-nn`.

use crate::ir::{Graph, Layout, Size, Sizes, View};

/// A [`kerf_nn::Tensor`] for each call.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Tensor {
    pub layout: Layout,
    /// The size of its buffer.
    pub bytes: Size,
}

impl Tensor {
    /// A view of a value that is stored in its own type.
    pub fn of(graph: &Graph, view: &View) -> Self {
        Self { layout: graph.layout(view), bytes: graph[view].bytes(graph[view].dtype) }
    }

    pub fn at(&self, sizes: &Sizes) -> kerf_nn::Tensor {
        kerf_nn::Tensor::new(&self.layout.at(sizes), sizes.of(self.bytes))
    }
}
