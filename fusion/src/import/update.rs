//! One parameter's [update](crate::operation::Update) as values.

use super::importer::{Importer, dtype};
use crate::operation::Update;
use kerf_compiler::{
    ir::{Builder, Scalar, Shape, View},
    ops::update::Arithmetic,
};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};

impl Importer<'_> {
    pub(super) fn update(&mut self, update: &Update) {
        let (inputs, parameter) =
            (Vec::from_iter(update.inputs.iter().map(|input| self.view(input))), &update.inputs[0]);
        let (first, dtype, shape) = (self.form().1, dtype(parameter), self.sizes.shape(parameter));
        self.builder.dtype = DType::F32;
        let mut values = Values { builder: &mut self.builder, first, dtype, shape };
        for (output, view) in
            update.outputs.iter().zip(update.rule.apply(&mut values, &inputs, dtype.is_half()))
        {
            self.define(output, |_, _| view);
        }
    }
}

struct Values<'a> {
    builder: &'a mut Builder,
    /// The place of the update's first scalar among the call's.
    first: usize,
    dtype: DType,
    shape: Shape,
}

impl Arithmetic for Values<'_> {
    type Value = View;

    fn scalar(&mut self, place: usize) -> View {
        self.builder.scalar(Scalar::Given { place: self.first + place, is_subnormal: false }, &self.shape)
    }

    fn zero(&mut self) -> View {
        self.builder.constant(0.0, &self.shape)
    }

    fn binary(&mut self, function: Binary, left: &View, right: &View) -> View {
        self.builder.binary(function, left, right)
    }

    fn select(&mut self, test: &View, chosen: &View, otherwise: &View) -> View {
        self.builder.select(test, chosen, otherwise)
    }

    fn sqrt(&mut self, x: &View) -> View {
        self.builder.unary(Unary::Sqrt, x)
    }

    fn round(&mut self, x: &View) -> View {
        self.builder.round(x, self.dtype)
    }
}
