//! One parameter's [AdamW update](crate::operation::AdamW) as values.

use kerf_compiler::ir::{Builder, Scalar, View};
use kerf_core::{
    DType,
    expr::{Binary::*, Unary},
};

/// The operation's outputs. The parameter has `dtype`, and the scalars are the call's from number `first` on.
pub fn update(
    builder: &mut Builder,
    inputs: &[View],
    dtype: DType,
    first: usize,
    is_cautious: bool,
) -> Vec<View> {
    let [parameter, gradient, first_moment, second_moment, rest @ ..] = inputs else {
        unreachable!("the update has both moments")
    };
    let (master, largest) = rest.split_at(usize::from(dtype.is_half()));
    let [keep_1, take_1, correct_1, keep_2, take_2, correct_2, epsilon, rate, decay] =
        std::array::from_fn(|place| {
            builder.scalar(Scalar::Given { place: first + place, is_subnormal: false }, &parameter.shape)
        });
    let average = |builder: &mut Builder, old, keep, new, take| {
        let (kept, taken) = (builder.binary(Mul, old, keep), builder.binary(Mul, new, take));
        builder.binary(Add, &kept, &taken)
    };
    // The gradient counts as it would be stored, wherever the window falls.
    let gradient = builder.round(gradient, dtype);
    let square = builder.binary(Mul, &gradient, &gradient);
    let first_moment = average(builder, first_moment, &keep_1, &gradient, &take_1);
    let second_moment = average(builder, second_moment, &keep_2, &square, &take_2);
    let largest = largest.first().map(|largest| {
        let grows = builder.binary(Less, largest, &second_moment);
        builder.select(&grows, &second_moment, largest)
    });

    let variance = builder.binary(Mul, largest.as_ref().unwrap_or(&second_moment), &correct_2);
    let deviation = builder.unary(Unary::Sqrt, &variance);
    let (mean, divisor) =
        (builder.binary(Mul, &first_moment, &correct_1), builder.binary(Add, &deviation, &epsilon));
    let direction = builder.binary(Div, &mean, &divisor);
    let step = builder.binary(Mul, &direction, &rate);

    // The program may have changed the parameter since the last update, and then its master weight is out of date.
    let weight = master.first().map_or(parameter.clone(), |master| {
        let rounded = builder.round(master, dtype);
        let is_current = builder.binary(Equal, &rounded, parameter);
        builder.select(&is_current, master, parameter)
    });
    let mut decayed = builder.binary(Mul, &weight, &decay);
    if is_cautious {
        let zero = builder.constant(0.0, &parameter.shape);
        let [weight_sign, step_sign] =
            [&weight, &first_moment].map(|x| builder.binary(LessOrEqual, &zero, x));
        let agree = builder.binary(Equal, &weight_sign, &step_sign);
        decayed = builder.select(&agree, &decayed, &zero);
    }
    let change = builder.binary(Add, &decayed, &step);
    let weight = builder.binary(Sub, &weight, &change);
    let master = master.first().map(|_| weight.clone());
    [weight, first_moment, second_moment].into_iter().chain(master).chain(largest).collect()
}
