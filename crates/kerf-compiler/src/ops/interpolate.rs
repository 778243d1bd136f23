//! Linear and cubic interpolation along the last axes of a tensor. Taking the nearest element is a [pool](super::pool).
//!
//! A function here gives `None` for axes so long that a place does not fit an i32.

use super::{
    index::{clamped, load},
    pool::ratio,
    scatter,
    taps::{Place, last_axes, over_taps},
};
use crate::ir::{Builder, Scalar, Size, View};
use kerf_core::{
    DType,
    expr::{Binary, Unary},
};
use kerf_nn::Reduction;

/// The slope of Keys' cubic where it crosses the first neighbour, as PyTorch and Burn have it.
const SLOPE: f32 = -0.75;

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub is_cubic: bool,
    /// Whether the centres of the outer pixels line up, and not their edges.
    pub aligns_corners: bool,
}

/// Output `o` lies at `(o * step + offset) / divisor - 1` of the input. That is exact, and the dividend is positive.
struct Axis {
    input: Size,
    step: i64,
    offset: i64,
    divisor: i64,
}

impl Filter {
    fn taps(self) -> usize {
        if self.is_cubic { 4 } else { 2 }
    }

    fn axis(self, input: Size, output: Size) -> Option<Axis> {
        let [from, to] =
            ratio(if self.aligns_corners { [input - 1, (output - 1).max(1)] } else { [input, output] });
        let [step, offset, divisor] =
            if self.aligns_corners { [from, 0, to] } else { [2 * from, from - to, 2 * to] };
        let common = num_integer::gcd(num_integer::gcd(step, offset), divisor);
        let [step, offset, divisor] = [step, offset + divisor, divisor].map(|number| number / common);
        (output * step as usize + offset as usize <= i32::MAX as usize).then_some(Axis {
            input,
            step,
            offset,
            divisor,
        })
    }

    /// The input that a tap reads, and its weight.
    fn tap(self, builder: &mut Builder, axis: &Axis, Place { position, tap }: &Place) -> (View, View) {
        let scaled = builder.with_number(Binary::Mul, position, axis.step);
        let dividend = builder.with_number(Binary::Add, &scaled, axis.offset);
        let after = builder.with_number(Binary::Div, &dividend, axis.divisor);
        let ahead = builder.with_number(Binary::Sub, tap, self.taps() as i64 / 2 - 1);
        let next = builder.binary(Binary::Add, &after, &ahead);
        let input = builder.with_number(Binary::Sub, &next, 1);

        let there = builder.with_number(Binary::Mul, &next, axis.divisor);
        let apart = builder.binary(Binary::Sub, &there, &dividend);
        let apart = builder.unary(Unary::Abs, &apart);
        let (apart, divisor) = (
            builder.convert(&apart, DType::F32),
            builder.scalar(Scalar::Known(axis.divisor as f32), &apart.shape),
        );
        let distance = builder.binary(Binary::Div, &apart, &divisor);
        let weight = if self.is_cubic {
            let near = polynomial(builder, &distance, &[SLOPE + 2.0, -SLOPE - 3.0, 0.0, 1.0]);
            let far = polynomial(builder, &distance, &[SLOPE, -5.0 * SLOPE, 8.0 * SLOPE, -4.0 * SLOPE]);
            let is_near = builder.with_number(Binary::Less, &distance, 1);
            builder.select(&is_near, &near, &far)
        } else {
            let one = builder.constant(1.0, &distance.shape);
            builder.binary(Binary::Sub, &one, &distance)
        };
        (clamped(builder, &input, axis.input), weight)
    }

    /// Along the last two axes.
    pub fn forward(self, builder: &mut Builder, x: &View, shape: &[Size]) -> Option<View> {
        let along = last_axes(x, 2);
        let axes: Vec<_> =
            along.iter().map(|&axis| self.axis(x.shape[axis], shape[axis])).collect::<Option<_>>()?;
        let sum = builder.with_dtype(DType::F32, |builder| {
            over_taps(builder, Reduction::Sum, &[self.taps(); 2], shape, |builder, places| {
                let (inputs, weights): (Vec<_>, Vec<_>) =
                    axes.iter().zip(places).map(|(axis, place)| self.tap(builder, axis, place)).unzip();
                let (term, weight) = (
                    load(builder, x, &along, &inputs, 0.0),
                    builder.binary(Binary::Mul, &weights[0], &weights[1]),
                );
                builder.binary(Binary::Mul, &term, &weight)
            })
        });
        Some(builder.storable(&sum, builder.dtype))
    }

    /// The input has `shape`. Along one axis after the other, each tap's share is added to the input that it read.
    pub fn backward(self, builder: &mut Builder, gradient: &View, shape: &[Size]) -> Option<View> {
        let spread = |builder: &mut Builder, gradient: View, along: usize| {
            let (axis, outputs) = (self.axis(shape[along], gradient.shape[along])?, gradient.shape[along]);
            let (terms, count) = (gradient.clone().stack(along, self.taps()), outputs * self.taps());
            let place = Place {
                tap: builder.position(&terms.shape, along),
                position: builder.position(&terms.shape, along + 1),
            };
            let (inputs, weights) = self.tap(builder, &axis, &place);
            let shares = builder.binary(Binary::Mul, &terms, &weights);
            let indices = builder.reshape(&inputs.permute(&[along, along + 1]), &[count]);
            let shares = builder.reshape(&shares, &gradient.clone().repeat(along, count).shape);
            let zeros = builder.constant(0.0, &gradient.repeat(along, shape[along]).shape);
            scatter::rows(builder, Some(Reduction::Sum), &zeros, &indices, &shares, along)
        };
        let sum = builder.with_dtype(DType::F32, |builder| {
            last_axes(gradient, 2)
                .iter()
                .try_fold(gradient.clone(), |gradient, &along| spread(builder, gradient, along))
        })?;
        Some(builder.storable(&sum, builder.dtype))
    }
}

/// By Horner's rule, from the highest power down.
fn polynomial(builder: &mut Builder, x: &View, coefficients: &[f32]) -> View {
    let first = builder.scalar(Scalar::Known(coefficients[0]), &x.shape);
    coefficients[1..].iter().fold(first, |sum, &coefficient| {
        let (product, coefficient) =
            (builder.binary(Binary::Mul, &sum, x), builder.constant(coefficient, &x.shape));
        builder.binary(Binary::Add, &product, &coefficient)
    })
}
