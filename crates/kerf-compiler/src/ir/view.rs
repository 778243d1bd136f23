//! Reading a value through strides.

use super::{
    op::Span,
    strides::{Map, Shape},
};
use kerf_core::Dims;
use kerf_size::Size;

index_vec::define_index_type! {
    pub struct ValueId = u32;
    DISPLAY_FORMAT = "v{}";
}

/// A tensor whose elements lie in the layout of a value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub value: ValueId,
    pub shape: Shape,
    pub map: Map,
}

impl View {
    pub fn varies(&self, axis: usize) -> bool {
        self.map.strides.get(axis).is_some_and(|&stride| stride > 0)
    }

    /// Splits `axis` in two, of which the inner has length `inner`.
    pub fn split(&mut self, axis: usize, inner: Size) {
        self.map.split(axis, inner);
        self.shape.insert(axis, self.shape[axis] / inner);
        self.shape[axis + 1] = inner;
        self.map.strides = Map::new(&self.shape, &self.map.strides).strides;
    }

    /// Broadcast to `shape`, with the last axes aligned.
    pub fn expand(&self, shape: &[Size]) -> Self {
        let added = std::iter::repeat_n(Size::ZERO, shape.len() - self.shape.len());
        let strides = added.chain(self.map.strides.iter().copied()).collect();
        Self { value: self.value, shape: shape.into(), map: Map { strides, ..self.map } }
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        let pick = |dims: &Shape| axes.iter().map(|&axis| dims[axis]).collect();
        Self {
            value: self.value,
            shape: pick(&self.shape),
            map: Map { strides: pick(&self.map.strides), ..self.map },
        }
    }

    /// With its last two axes swapped.
    pub fn transposed(&self) -> Self {
        let mut axes: Dims = (0..self.shape.len()).collect();
        axes[self.shape.len() - 2..].reverse();
        self.permute(&axes)
    }

    /// `length` elements along `axis`, `step` apart from `start` on.
    pub fn narrow(
        mut self,
        axis: usize,
        start: impl Into<Size>,
        length: impl Into<Size>,
        step: usize,
    ) -> Self {
        let length = length.into();
        self.map.offset += self.map.strides[axis] * start;
        self.map.strides[axis] *= if length == 1 { 0 } else { step };
        self.shape[axis] = length;
        self
    }

    /// The elements that a piece of `shape` covers.
    pub fn within(self, spans: &[Span], shape: &[Size]) -> Self {
        spans
            .iter()
            .enumerate()
            .fold(self, |view, (axis, span)| view.narrow(axis, span.start, shape[axis], span.step))
    }

    /// With `length` along an axis that it does not vary along.
    pub fn repeat(mut self, axis: usize, length: impl Into<Size>) -> Self {
        self.shape[axis] = length.into();
        self
    }

    /// With a new, broadcast axis of `length` before `axis`.
    pub fn stack(mut self, axis: usize, length: impl Into<Size>) -> Self {
        self.shape.insert(axis, length.into());
        self.map.strides.insert(axis, Size::ZERO);
        self
    }

    /// The same elements in `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[Size]) -> Option<Self> {
        let map = Map::dense(shape).compose(shape, &self.shape, &Map::dense(&self.shape), &self.map).ok()?;
        Some(Self { value: self.value, shape: shape.into(), map })
    }
}
