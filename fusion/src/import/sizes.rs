//! A call's sizes as the arguments of a recording.

use crate::trace::{Call, Key};
use burn_ir::TensorIr;
use kerf_compiler::ir::{Shape, Size};

/// The parts of a [`Call`].
pub struct Sizes<'a> {
    pub key: &'a Key,
    extents: &'a [Size],
    pub strides: &'a [Size],
    pub starts: &'a [Size],
}

impl<'a> Sizes<'a> {
    /// `arguments` stand for those of [`arguments`].
    pub fn new(call: &'a Call, arguments: &'a [Size]) -> Self {
        let (extents, rest) = arguments.split_at(call.extents.len());
        let (strides, starts) = rest.split_at(call.strides.len());
        Self { key: &call.key, extents, strides, starts }
    }

    pub fn shape(&self, tensor: &TensorIr) -> Shape {
        tensor.shape.iter().map(|&relative| self.extents[relative]).collect()
    }

    /// The shape that `tensor` must then have in every call.
    pub fn fixed(&self, tensor: &TensorIr) -> Vec<usize> {
        self.shape(tensor).into_iter().map(Size::fixed).collect()
    }
}

/// The sizes of `call` in a row. `extents` takes the place of its own.
pub fn arguments(call: &Call, extents: impl Iterator<Item = usize>) -> Vec<usize> {
    extents.chain(call.strides.iter().chain(&call.starts).copied()).collect()
}

/// What the argument at `place` is, in words.
pub fn argument_name(call: &Call, extents: usize, place: usize) -> &'static str {
    match place.checked_sub(extents) {
        None => "a length",
        Some(rest) if rest < call.strides.len() => "the layout of an input",
        Some(_) => "the start of a slice",
    }
}
