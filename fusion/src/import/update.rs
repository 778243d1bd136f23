//! One parameter's [update](crate::operation::Update) as values.

use super::importer::{Importer, dtype};
use crate::operation::Update;
use kerf_compiler::{
    ir::{Builder, Scalar, Shape, Size, View},
    ops::{slice::cat, update::Arithmetic},
};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use kerf_nn::Reduction;

impl Importer<'_> {
    pub(super) fn update(&mut self, update: &Update) {
        let (mut inputs, parameter) =
            (Vec::from_iter(update.inputs.iter().map(|input| self.view(input))), &update.inputs[0]);
        let (first, dtype, shape) = (self.form().1, dtype(parameter), self.sizes.shape(parameter));
        if let Some(state) = inputs.split_off(2).pop() {
            let inner = Vec::from_iter(1..state.shape.len());
            inputs.extend(
                (0..state.shape[0].fixed()).map(|part| state.clone().narrow(0, part, 1, 1).permute(&inner)),
            );
        }
        self.builder.dtype = DType::F32;
        let mut values = Values { builder: &mut self.builder, first, dtype, shape };
        let mut results = update.method.apply(&mut values, &inputs, dtype.is_half()).into_iter();
        let weight = results.next().expect("the parameter comes first");
        if let Some(state) = update.outputs.get(1) {
            self.define(state, |builder, _| {
                cat(builder, &Vec::from_iter(results.map(|part| part.stack(0, 1))), 0)
            });
        }
        self.define(&update.outputs[0], |_, _| weight);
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

    fn sum(&mut self, x: &View) -> View {
        self.builder.reduce(Reduction::Sum, x, &vec![Size::ONE; self.shape.len()]).expand(&self.shape)
    }

    fn round(&mut self, x: &View) -> View {
        self.builder.round(x, self.dtype)
    }
}
