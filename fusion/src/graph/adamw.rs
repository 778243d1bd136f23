//! One parameter's [AdamW update](crate::operation::AdamW) as values.

use super::{Scalar, View, values::Values};
use kerf_core::{
    DType,
    expr::{Binary::*, Unary},
};

/// The operation's outputs. The parameter has `dtype`, and the scalars are the call's from number `first` on.
pub fn update(
    values: &mut Values,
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
        std::array::from_fn(|place| values.scalar(Scalar::Given(first + place), &parameter.shape));
    let average = |values: &mut Values, old, keep, new, take| {
        let (kept, taken) = (values.binary(Mul, old, keep), values.binary(Mul, new, take));
        values.binary(Add, &kept, &taken)
    };
    // The gradient counts as it would be stored, wherever the window falls.
    let gradient = values.round(gradient, dtype);
    let square = values.binary(Mul, &gradient, &gradient);
    let first_moment = average(values, first_moment, &keep_1, &gradient, &take_1);
    let second_moment = average(values, second_moment, &keep_2, &square, &take_2);
    let largest = largest.first().map(|largest| {
        let grows = values.binary(Less, largest, &second_moment);
        values.select(&grows, &second_moment, largest)
    });

    let variance = values.binary(Mul, largest.as_ref().unwrap_or(&second_moment), &correct_2);
    let deviation = values.unary(Unary::Sqrt, &variance);
    let (mean, divisor) =
        (values.binary(Mul, &first_moment, &correct_1), values.binary(Add, &deviation, &epsilon));
    let direction = values.binary(Div, &mean, &divisor);
    let step = values.binary(Mul, &direction, &rate);

    // The program may have changed the parameter since the last update, and then its master weight is out of date.
    let weight = master.first().map_or(parameter.clone(), |master| {
        let rounded = values.round(master, dtype);
        let is_current = values.binary(Equal, &rounded, parameter);
        values.select(&is_current, master, parameter)
    });
    let mut decayed = values.binary(Mul, &weight, &decay);
    if is_cautious {
        let zero = values.constant(0.0, &parameter.shape);
        let [weight_sign, step_sign] = [&weight, &first_moment].map(|x| values.binary(LessOrEqual, &zero, x));
        let agree = values.binary(Equal, &weight_sign, &step_sign);
        decayed = values.select(&agree, &decayed, &zero);
    }
    let change = values.binary(Add, &decayed, &step);
    let weight = values.binary(Sub, &weight, &change);
    let master = master.first().map(|_| weight.clone());
    [weight, first_moment, second_moment].into_iter().chain(master).chain(largest).collect()
}
