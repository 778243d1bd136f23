//! Random tensors, as functions of the generator's 16-bit numbers under one key.
//!
//! Floats are rounded to their type, so that a reader gets the same numbers whether or not they are stored.

use crate::ir::{Builder, Op, Scalar, Size, View};
use kerf_core::{
    DType,
    expr::{Binary, Integral, Unary},
    host::{epsilon, round},
};
use kerf_nn::random::RANGE;
use std::{
    f64::consts::{PI, TAU},
    ops::RangeInclusive,
};

/// Steps of 2^-16 are within 0.2% of the rarer outcome of these probabilities.
const DROPOUT_RATES: RangeInclusive<f64> = 1.0 / 256.0..=255.0 / 256.0;
const STEP: f64 = 1.0 / RANGE as f64;

/// `count` independent numbers for each element of `shape`.
fn numbers(builder: &mut Builder, key: &View, count: usize, shape: &[Size]) -> Vec<View> {
    let all = builder.add(Op::Random, [key.clone()], &[&[Size::new(count)], shape].concat());
    let axes = Vec::from_iter(1..=shape.len());
    (0..count).map(|number| all.clone().narrow(0, number, 1, 1).permute(&axes)).collect()
}

fn with(builder: &mut Builder, function: Binary, x: &View, number: f64) -> View {
    let number = builder.scalar(Scalar::Known(number as f32), &x.shape);
    builder.binary(function, x, &number)
}

fn scaled(builder: &mut Builder, x: &View, factor: f64, offset: f64) -> View {
    let product = with(builder, Binary::Mul, x, factor);
    with(builder, Binary::Add, &product, offset)
}

/// Above 0, and at most 1.
fn fraction(builder: &mut Builder, high: &View, low: &View) -> View {
    let [high, low] =
        [scaled(builder, high, STEP, 0.0), scaled(builder, low, STEP * STEP, STEP * STEP / 2.0)];
    builder.binary(Binary::Add, &high, &low)
}

/// Ones with this probability, and zeros.
pub fn bernoulli(builder: &mut Builder, key: &View, probability: f64, shape: &[Size]) -> View {
    if DROPOUT_RATES.contains(&probability) {
        let numbers = builder.add(Op::Random, [key.clone()], shape);
        return with(builder, Binary::Less, &numbers, (probability / STEP).round());
    }
    // An f32 is finest near zero, so the rarer outcome is drawn.
    let is_rare = builder.with_dtype(DType::F32, |builder| {
        let parts = numbers(builder, key, 2, shape);
        let fraction = fraction(builder, &parts[0], &parts[1]);
        with(builder, Binary::Less, &fraction, probability.min(1.0 - probability))
    });
    if probability < 0.5 { is_rare } else { builder.not(&is_rare) }
}

/// From `low` on, and below `high` even after rounding.
pub fn uniform(builder: &mut Builder, key: &View, [low, high]: [f64; 2], shape: &[Size]) -> View {
    let dtype = builder.dtype;
    let x = builder.with_dtype(DType::F32, |builder| {
        let parts = numbers(builder, key, 2, shape);
        let fraction = fraction(builder, &parts[0], &parts[1]);
        // The whole width may overflow.
        let half = with(builder, Binary::Mul, &fraction, high / 2.0 - low / 2.0);
        let middle = with(builder, Binary::Add, &half, low);
        builder.binary(Binary::Add, &middle, &half)
    });
    let step = high.abs().max(low.abs()) * epsilon(dtype) / 2.0;
    let highest =
        (0..4).map(|steps| round(dtype, high - f64::from(steps) * step)).find(|&below| below < high);
    let bounded = with(builder, Binary::Min, &x, highest.unwrap_or(high).max(low));
    builder.round(&bounded, dtype)
}

/// By Box and Muller's transform.
pub fn normal(builder: &mut Builder, key: &View, mean: f64, deviation: f64, shape: &[Size]) -> View {
    let centred = builder.with_dtype(DType::F32, |builder| {
        let parts = numbers(builder, key, 3, shape);
        let fraction = fraction(builder, &parts[0], &parts[1]);
        // A device's logarithm of 1 may be just above zero.
        let radius = [Unary::Log, Unary::Abs, Unary::Sqrt]
            .into_iter()
            .fold(fraction, |x, function| builder.unary(function, &x));
        let angle = scaled(builder, &parts[2], TAU * STEP, PI * STEP - PI);
        let cosine = builder.unary(Unary::Cos, &angle);
        let product = builder.binary(Binary::Mul, &radius, &cosine);
        with(builder, Binary::Mul, &product, deviation * 2f64.sqrt())
    });
    let x = with(builder, Binary::Add, &centred, mean);
    builder.round(&x, builder.dtype)
}

/// The type in which [`integers`] draws among this many. Its spare bits keep the remainder's bias small.
pub fn word_type(count: u64) -> DType {
    if count <= RANGE.into() { DType::U32 } else { DType::U64 }
}

/// Any of `count` integers of the present type, from `low` on.
pub fn integers(builder: &mut Builder, key: &View, low: i64, count: u64, shape: &[Size]) -> View {
    let (dtype, wide) = (builder.dtype, word_type(count));
    let mut word = builder.integer(wide, 0, shape);
    for part in numbers(builder, key, wide.size() / 2, shape) {
        let (shifted, part) =
            (builder.with_number(Binary::Mul, &word, RANGE.into()), builder.convert(&part, wide));
        word = builder.binary(Binary::Add, &shifted, &part);
    }
    let count = builder.number_like(&word, count.cast_signed());
    let offset = builder.integral(Integral::Rem, &word, &count);
    let offset = builder.convert(&offset, dtype.accumulator());
    builder.with_number(Binary::Add, &offset, low)
}
